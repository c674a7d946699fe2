//! Descriptors that only deserialising can make.

use std::collections::BTreeMap;

use kernelsmith::Problem;
use kernelsmith::cpu::{Core, Cpu, Isa};
use kernelsmith::tuning::Choices;
use serde_json::{Value, json};

use crate::{every_name, problems};

/// Every value inside `value`, under its JSON pointer.
fn parts(value: &Value, pointer: String, found: &mut BTreeMap<String, Value>) {
    match value {
        Value::Array(items) => (0..).zip(items).for_each(|(i, item)| parts(item, format!("{pointer}/{i}"), found)),
        Value::Object(fields) => fields.iter().for_each(|(name, item)| parts(item, format!("{pointer}/{name}"), found)),
        _ => {}
    }
    found.insert(pointer, value.clone());
}

fn replacements(value: &Value) -> Vec<Value> {
    match value {
        Value::Number(_) => vec![json!(0), json!(u32::MAX), json!(u64::MAX)],
        Value::Bool(flag) => vec![json!(!flag)],
        Value::String(_) => ["", "sum", "mean", "bias"].map(Value::from).into(),
        Value::Array(items) => vec![json!([]), [&items[..]; 9].concat().into()],
        Value::Null | Value::Object(_) => vec![Value::Null],
    }
}

#[test]
fn a_descriptor_with_any_one_value_replaced_is_compiled_or_refused() {
    let cpu = Cpu::model(Core::AppleM2);
    let mut outcomes = Vec::new();
    let first_sample = problems::all(Isa::Neon).into_iter().map(|(_, problem)| problem);
    let step = if std::env::var_os("KERNELSMITH_TEST_EMULATED").is_some() { 12 } else { 1 };
    for problem in first_sample.chain(every_name::problems()).step_by(step) {
        let original = json!(problem);
        let mut found = BTreeMap::new();
        parts(&original, String::new(), &mut found);
        for (pointer, value) in found {
            for replacement in replacements(&value) {
                let mut forged = original.clone();
                *forged.pointer_mut(&pointer).unwrap() = replacement;
                let Ok(problem) = serde_json::from_value::<Problem>(forged) else { continue };
                outcomes.push(problem.explain(&cpu, &Choices::default(), 2).is_ok());
            }
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}
