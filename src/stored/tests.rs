//! Stored problems that no descriptor's public methods would make.

use kernelsmith_isa::{Core, Cpu};
use serde_json::json;

use super::Problem;
use super::json::{read, write};
use crate::operations::attention::Attention;
use crate::operations::conv::Conv;
use crate::operations::gemm::Gemm;
use crate::plan::choices::Choices;

#[test]
fn a_stored_kernel_that_breaks_a_rule_is_refused() {
    let origin = json!({ "base": 0, "offset": 0 });
    for (scalars, inst, cause) in [
        (2147483647, json!(["load_word", 1, origin]), "more than 65536"),
        (1, json!(["load_word", 0, origin]), "the arguments' register"),
        (1, json!(["load", 0, origin, ["fixed", 0]]), "a fixed count"),
        (1, json!(["store", 0, origin, ["fixed", 64]]), "a fixed count"),
        (1, json!(["set_pattern", 0, 1]), "a pattern is missing"),
        (1, json!(["permute", 0, 0, 0]), "a lane past the vector"),
        (1, json!(["set", 0, ["lane", 0, 4]]), "a lane is past"),
        (1, json!(["unary", ["shift_left", 32], 0, 0]), "a shift"),
        (1, json!(["zip", 0, 0, 0, 0]), "a zip"),
        (1, json!(["if", { "less": ["imm", 0], "greater": ["imm", 1] }]), "no register"),
    ] {
        let function = json!({
            "element": "f32", "lanes": 4, "body": [inst], "patterns": [[0, 1, 2, 4]],
            "frame_bytes": 0, "scalars": scalars, "vectors": 1,
        });
        let each_row = json!({ "inputs": [3], "output": 3, "cycles": 2 });
        let stored = json!(["custom", { "name": "k", "rows": 5, "each_row": each_row, "function": function }]);
        let outcome = read::<Problem>(&stored).unwrap().decide(&Cpu::model(Core::AppleM2), &Choices::default());
        assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{inst}: {outcome:?}");
    }
}

#[test]
fn a_field_that_is_not_understood_is_named() {
    let stored = write(&Problem::from(Gemm::new(2, 3, 4)));
    for (field, value, message) in [
        ("m", json!(-1), "gemm.m: invalid value: integer `-1`, expected usize"),
        ("depth", json!(4), "gemm.depth: unknown field"),
        ("alpha", json!("x0"), "gemm.alpha: invalid value: string \"x0\", expected a number"),
        ("batches", json!([[], [], []]), "gemm.batches: invalid length 3"),
        ("post_ops", json!(["bias", "pool"]), "gemm.post_ops[1]: unknown variant `pool`, expected `bias` or `op`"),
        ("post_ops", json!([["bias", 1]]), "gemm.post_ops[0].bias: invalid length 1"),
        ("post_ops", json!([["op", ["expr", "exp 0", []]]]), "gemm.post_ops[0].op.expr[0]: \"exp 0\" is not a step"),
    ] {
        let mut damaged = stored.clone();
        damaged[1][field] = value;
        let error = read::<Problem>(&damaged).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn fields_that_only_graphs_set_keep_their_names() {
    for (problem, field, value) in [
        (Problem::from(Conv::new(1, 2, 3, &[4], &[1])), "cold", json!(true)),
        (Attention::new(2, 3, 4).into(), "select", json!({ "hides_on": true, "fill": "-inf" })),
    ] {
        let mut stored = write(&problem);
        stored[1][field] = value;
        assert_eq!(write(&read::<Problem>(&stored).unwrap()), stored);
    }
}
