//! A matrix product or attention whose choices are forced reports the modelled time of those choices.

use kernelsmith::cpu::{Core, Cpu};
use kernelsmith::{Attention, Gemm, Problem};

fn assert_slower(problem: impl Into<Problem>, worse_choices: &[&str]) {
    let problem = problem.into();
    for core in [Core::Zen4, Core::NeoverseN1] {
        let cycles =
            |choices: &str| problem.explain(&Cpu::model(core), &choices.parse().unwrap(), 1).unwrap()[0].cycles;
        let own = cycles("");
        for choices in worse_choices {
            let forced = cycles(choices);
            assert!(forced > 1.02 * own, "{core}: {forced} cycles with {choices}, and {own} without");
        }
    }
}

#[test]
fn gemm_prices_what_is_forced() {
    assert_slower(Gemm::new(8, 96, 96), &["order=plain b=staged", "order=transposed"]);
    let worse_choices = ["product=outer rows=1", "a=staged", "block-depth=16"];
    assert_slower(Gemm::new(240, 48, 512).packed(), &worse_choices);
}

#[test]
fn attention_prices_what_is_forced() {
    assert_slower(Attention::new(256, 512, 8), &["block-queries=16"]);
    assert_slower(Attention::new(1, 512, 8), &["block-keys=32"]);
}
