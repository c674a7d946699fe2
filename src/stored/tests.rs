//! Stored problems that no descriptor's methods would make.

use kernelsmith_isa::{Core, Cpu};
use serde_json::json;

use super::Problem;
use super::json::read;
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
