//! Long sums of like terms, whose rounding errors all lean the same way, keep the default budget.

use kernelsmith::{Algorithm, Layout, Threads};
use kernelsmith_reference::Flush;

use crate::support::{Axis, BackEnd, Case, ConvCase, GemmCase, RelatedCase, Relation, Trial, WeightGradientCase};

/// Checks `case` on a first input of ones and a second of one constant.
fn check_constants(case: &impl Case, back_end: &BackEnd) {
    let constants: &[f32] = if back_end.is_fast() { &[0.1, 0.01, 0.7, 1.0 / 3.0] } else { &[0.1] };
    let mut trial = Trial::new(case, back_end);
    for &constant in constants {
        trial.inputs[0].fill(1.0);
        trial.inputs[1].fill(constant);
        trial.assert_within_budget(&trial.run(&Threads::serial(), Flush::End));
    }
}

fn direct(case: ConvCase) -> ConvCase {
    ConvCase { algorithm: Algorithm::Direct, ..case }
}

#[test]
fn in_products() {
    for back_end in BackEnd::all() {
        let fast = [[16, 16, 4096], [50, 70, 1000], [1, 300, 40_000], [3, 80, 150_000], [1, 1, 6_000_000]];
        for &[m, n, k] in if back_end.is_fast() { &fast[..] } else { &[[4, 16, 4096]] } {
            for (packed, b) in [(true, None), (false, None), (false, Some(vec![1, k]))] {
                check_constants(&GemmCase { packed, strides: [None, b, None], ..GemmCase::new(m, n, k) }, &back_end);
            }
        }
    }
}

#[test]
fn in_convolutions() {
    for back_end in BackEnd::all() {
        let outputs = if back_end.is_fast() { 64 } else { 4 };
        let cases = [
            ConvCase::new(1, 512, outputs, &[Axis::unpadded(7, 7); 2]),
            ConvCase::new(1, 20, outputs, &[Axis::unpadded(15, 15), Axis::unpadded(17, 15)]),
            ConvCase::new(1, 5000, outputs, &[Axis::same(3, 1)]),
            ConvCase::new(1, 1, outputs, &[Axis::unpadded(4003, 4000)]),
            ConvCase { groups: outputs, ..ConvCase::new(1, 1, 1, &[Axis::unpadded(4003, 4000)]) },
            ConvCase { groups: outputs, ..ConvCase::new(1, 1, 1, &[Axis::unpadded(61, 60); 2]) },
        ];
        for case in cases.map(direct) {
            check_constants(&case, &back_end);
            check_constants(&ConvCase { source: Layout::ChannelsFirst, ..case }, &back_end);
        }
    }
}

#[test]
fn in_gradients() {
    for back_end in BackEnd::all() {
        let (channels, side) = if back_end.is_fast() { (24, 500) } else { (2, 60) };
        let conv = direct(ConvCase::new(1, channels, 1000, &[Axis::same(3, 3); 2]));
        check_constants(&RelatedCase { conv, relation: Relation::DataGradient }, &back_end);
        for conv in [
            ConvCase::new(1, channels, channels, &[Axis::same(side, 1); 2]),
            ConvCase::new(1, 2, channels, &[Axis::same(side, 3); 2]),
            ConvCase { groups: channels, ..ConvCase::new(1, 1, 1, &[Axis::same(side * side / 20, 3)]) },
        ] {
            check_constants(&WeightGradientCase::new(direct(conv)), &back_end);
        }
    }
}
