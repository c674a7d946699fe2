//! The manifest and the tuning file. The samples were written by the first release of each version, and stay as they are.

use std::hash::Hasher;

use kernelsmith::Result;
use kernelsmith::bundle::Manifest;
use kernelsmith::cpu::{Core, Cpu, Isa};
use kernelsmith::tuning::Tuning;
use kernelsmith_dump::{Dump, Listing};
use serde_json::{Value, json};

use crate::{every_name, problems, tuned};

const MANIFEST: &str = include_str!("../samples/manifest-1.json");
const NAMES: &str = include_str!("../samples/manifest-1-names.json");
const TUNING: &str = include_str!("../samples/tuning-1.json");

/// Each sample with a function that reads its kind of file and writes it again.
type Rewrite = fn(&str) -> Result<String>;
const SAMPLES: [(&str, Rewrite); 2] = [
    (MANIFEST, |text| Ok(text.parse::<Manifest>()?.to_string())),
    (TUNING, |text| Ok(text.parse::<Tuning>()?.to_string())),
];

/// The sample manifest with one field of a problem set, and the checksum that goes with that.
fn with_field(entry: usize, field: &str, value: Value) -> Value {
    let mut file: Value = serde_json::from_str(MANIFEST).unwrap();
    file["entries"][entry]["problem"][1][field] = value;
    let mut covered = file.clone();
    covered.as_object_mut().unwrap().retain(|name, _| !["format", "version", "checksum"].contains(&&**name));
    covered.sort_all_objects();
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(covered.to_string().as_bytes());
    file["checksum"] = format!("{:016x}", hasher.finish()).into();
    file
}

#[test]
fn the_sample_manifest_opens_whole_and_regenerates() {
    let manifest: Manifest = MANIFEST.parse().unwrap();
    let stored: Vec<_> = manifest.problems().map(|(name, problem, _)| (name, problem.clone())).collect();
    let is_ir = |(name, _): &(&str, _)| *name == "scale";
    let expected = problems::all(Isa::Neon);
    assert!(stored.len() == expected.len() && stored.iter().zip(&expected).all(|(old, new)| old == new || is_ir(old)));
    assert_eq!((manifest.triple(), manifest.cpu().core), ("aarch64-apple-ios", Core::AppleM2));
    Dump::new(&manifest, Listing::None).unwrap();
}

#[test]
fn every_stored_name_keeps_its_meaning() {
    let manifest: Manifest = NAMES.parse().unwrap();
    let stored: Vec<_> = manifest.problems().map(|(_, problem, _)| problem.clone()).collect();
    assert_eq!(stored, every_name::problems());
}

#[test]
fn every_stored_name_is_written_as_it_was() {
    assert!(NAMES.parse::<Manifest>().unwrap().to_string().lines().eq(NAMES.lines()));
    assert!(tuned::SAMPLE.parse::<Tuning>().unwrap().to_string().lines().eq(tuned::SAMPLE.lines()));
}

#[test]
fn the_sample_tuning_opens_whole() {
    let (tuning, zen): (Tuning, _) = (TUNING.parse().unwrap(), Cpu::model(Core::Zen4));
    let choices = |problem, cpu| tuning.get(&problem, &cpu).map(ToString::to_string).unwrap_or_default();
    assert!(choices(problems::winograd().into(), zen).starts_with("algorithm=winograd tile=1x3x2 "));
    assert!(choices(problems::packed_gemm().into(), Cpu::model(Core::AmpereOne)).contains(" rows=3 "));
    assert_eq!(choices(problems::packed_gemm().into(), zen), "");
}

#[test]
fn files_as_editors_save_them_read_the_same() {
    for (text, rewrite) in SAMPLES {
        let saved = format!("\u{feff}\r\n{}\r\n", text.replace('\n', "\r\n\t"));
        assert!(rewrite(&saved).unwrap().lines().eq(text.lines()));
    }
}

#[test]
fn each_kind_of_damage_is_named() {
    for ((text, rewrite), (other, _)) in SAMPLES.into_iter().zip(SAMPLES.into_iter().rev()) {
        let cuts = (0..text.trim_end().len()).step_by(97).map(|end| (text[..end].to_owned(), "is truncated"));
        let edits = [
            (text.replacen("\"batch\":1", "\"batch\":2", 1), "was edited or damaged"),
            (text.replacen("\"checksum\"", "\"sum\"", 1), "was edited or damaged"),
            (text.replacen("\"version\": 1", "\"version\": 2", 1), "version 2, from a newer release"),
            (text.replacen("\"version\": 1", "\"version\": \"one\"", 1), "no valid version"),
            (text.replacen(',', ";", 1), "is not valid JSON: expected `,` or `}` at line 2"),
            (other.into(), "has the format \"kernelsmith "),
            ("[]".into(), "has the format null"),
        ];
        for (damaged, cause) in cuts.chain(edits) {
            let message = rewrite(&damaged).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}

#[test]
fn a_field_that_is_not_understood_is_named() {
    for (field, value, cause) in [
        ("m", json!(-1), "m: invalid value: integer `-1`, expected usize"),
        ("depth", json!(4), "depth: unknown field"),
        ("alpha", json!("x0"), "alpha: invalid value: string \"x0\", expected a number"),
        ("batches", json!([[], [], []]), "batches: invalid length 3"),
        ("post_ops", json!(["bias", "pool"]), "post_ops[1]: unknown variant `pool`, expected `bias` or `op`"),
        ("post_ops", json!([["bias", 1]]), "post_ops[0].bias: invalid length 1"),
        ("post_ops", json!([["op", ["expr", "exp 0", []]]]), "post_ops[0].op.expr[0]: \"exp 0\" is not a step"),
    ] {
        let message = with_field(1, field, value).to_string().parse::<Manifest>().unwrap_err().to_string();
        assert!(message.contains(&format!("cannot be understood: entries[1].problem.gemm.{cause}")), "{message}");
    }
}

/// No public method sets these, so no sample has them.
#[test]
fn fields_that_graphs_set_keep_their_names() {
    let select = json!({ "hides_on": true, "fill": "-inf" });
    for file in [with_field(2, "cold", json!(true)), with_field(9, "select", select)] {
        let written = file.to_string().parse::<Manifest>().unwrap().to_string();
        assert_eq!(written.parse::<Value>().unwrap(), file);
    }
}
