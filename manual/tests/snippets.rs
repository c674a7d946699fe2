//! The manual's Rust snippets, each with the variables that it takes for granted. `build.rs` tells how they are named.

// A snippet often ends with the value that it is there to show.
#![allow(unused_variables, unused_mut)]

use std::path::PathBuf;
use std::sync::Once;
use std::{env, fmt, fs};

use kernelsmith::cpu::Core;
use kernelsmith::custom::{Capabilities, Generator, Registry, Rows, ir};
use kernelsmith::tuning::{Choices, Tuning};
use kernelsmith::*;
use kernelsmith_dump::{Dump, Listing, Platform};
use ndarray::Array2;

type Outcome = std::result::Result<(), Box<dyn std::error::Error>>;

macro_rules! snippet {
    ($name:ident) => {
        include!(concat!(env!("OUT_DIR"), "/snippets/", stringify!($name), ".rs"))
    };
}

include!(concat!(env!("OUT_DIR"), "/other_tests.rs"));

fn ones(len: usize) -> Vec<f32> {
    vec![1.0; len]
}

/// Room for an output, in which anything left unwritten shows.
fn blank(len: usize) -> Vec<f32> {
    vec![f32::NAN; len]
}

/// Enough for any plan here, on one thread.
fn ample_scratch() -> Scratch {
    Scratch::new(4 << 20)
}

fn small_conv() -> Conv {
    Conv::new(1, 8, 8, &[6, 6], &[3, 3])
}

#[track_caller]
fn assert_near(values: &[f32], expected: f32) {
    assert!(values.iter().all(|value| (value / expected - 1.0).abs() < 1e-4), "{values:?} are not all {expected}");
}

fn enter_a_directory_with_a_tuning_file() {
    static ENTERED: Once = Once::new();
    ENTERED.call_once(|| {
        env::set_current_dir(env!("OUT_DIR")).unwrap();
        fs::write("tuning.json", Tuning::default().to_string()).unwrap();
    });
}

/// Only compiled, since no bundle is linked here.
#[expect(dead_code)]
fn using_a_bundle() -> Outcome {
    snippet!(ahead_of_time_1);
    Ok(())
}

/// A kernel for rows of no elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Idle;

impl fmt::Display for Idle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("idle")
    }
}

impl Generator for Idle {
    fn generate(&self, capabilities: Capabilities) -> ir::Function {
        ir::Builder::new(capabilities, ir::Element::F32, capabilities.min_lanes).finish()
    }
}

#[test]
fn a_build_script() -> Outcome {
    enter_a_directory_with_a_tuning_file();
    let (conv, gemm) = (small_conv(), Gemm::new(2, 3, 4));
    let mut registry = Registry::new();
    registry.register("softsign", Expr::input(0) / (Expr::input(0).abs() + 1.0))?;
    // SAFETY: the kernel touches no memory.
    unsafe { registry.register_generator("mine", Idle, Rows { inputs: vec![1], output: 1, cycles: 1 }) }?;
    let _ = fs::remove_file("kernels.o");
    snippet!(ahead_of_time_2);
    assert!(fs::read("kernels.o")?.starts_with(b"\x7fELF"));
    Ok(())
}

#[test]
fn decoding() -> Outcome {
    let (threads, length) = (Threads::serial(), 5);
    let (q, mut output) = (ones(32 * 128), blank(32 * 128));
    let [k_cache, v_cache] = [1.0, 3.0].map(|value| vec![value; 8 * 4096 * 128]);
    snippet!(attention_1);
    assert_near(&output, 3.0);
    snippet!(attention_2);
    Ok(())
}

#[test]
fn profiling() -> Outcome {
    let conv = small_conv();
    snippet!(experiments_1);
    Ok(())
}

#[test]
fn a_graph() -> Outcome {
    let threads = Threads::default();
    let data = vec![1.0 / 64.0; 768 * 3072];
    let (input, mut output) = (ones(128 * 768), blank(128 * 3072));
    snippet!(graph_1);
    assert_near(&output, 768.0 / 64.0);
    Ok(())
}

#[test]
fn views() -> Outcome {
    let (mut scratch, threads) = (ample_scratch(), Threads::serial());
    let [m, n, k] = [2, 3, 4];
    let [a, b, mut c] = [(m, k), (n, k), (m, n)].map(|shape| Array2::from_elem(shape, 1.0_f32));
    snippet!(integration_1);
    assert_eq!(c, Array2::from_elem((m, n), 4.0));
    Ok(())
}

#[test]
fn the_compile_phase() -> Outcome {
    let (conv, softmax) = (small_conv(), Softmax::new(&[2, 5], 1));
    let (filter, threads) = (ones(8 * 8 * 9), Threads::default());
    snippet!(integration_2);
    Ok(())
}

#[test]
fn a_convolution() -> Outcome {
    let (mut scratch, threads) = (ample_scratch(), Threads::serial());
    let [batch, in_channels, out_channels, height, width] = [1, 2, 3, 2, 2];
    let image = ones(batch * in_channels * height * width);
    let (filter, bias) = (ones(out_channels * in_channels * 9), ones(out_channels));
    let mut output = blank(batch * out_channels);
    snippet!(operations_1);
    assert_near(&output, image.len() as f32 + 1.0);
    Ok(())
}

#[test]
fn a_product() -> Outcome {
    let (mut scratch, threads) = (ample_scratch(), Threads::serial());
    let [m, n, k] = [1, 2, 3];
    let (a, bias, mut c) = (ones(m * k), ones(n), blank(m * n));
    let b = [1.0, 2.0, 3.0, 10.0, 20.0, 30.0];
    snippet!(operations_2);
    assert_eq!(c, [7.0, 61.0]);
    Ok(())
}

#[test]
fn a_softmax() -> Outcome {
    let (mut scratch, threads) = (ample_scratch(), Threads::serial());
    let [batch, classes] = [2, 4];
    let (mut logits, mut probabilities) = (ones(batch * classes), blank(batch * classes));
    snippet!(ops_1);
    assert_near(&[probabilities, logits].concat(), 0.25);
    Ok(())
}

#[test]
fn pooling_for_training() -> Outcome {
    let (mut scratch, threads) = (ample_scratch(), Threads::serial());
    let [batch, channels] = [1, 2];
    let (x, mut dx) = (ones(channels * 28 * 28), blank(channels * 28 * 28));
    let (dy, mut y) = (ones(channels * 14 * 14), blank(channels * 14 * 14));
    snippet!(ops_2);
    assert_near(&y, 1.0);
    assert_eq!(dx.iter().sum::<f32>(), dy.len() as f32);
    Ok(())
}

#[test]
fn a_step_of_training() -> Outcome {
    let (mut scratch, threads) = (ample_scratch(), Threads::serial());
    let ([batch, inputs, outputs], image) = ([1, 2, 3], [2, 2]);
    let (filter, bias) = (ones(outputs * inputs * 9), ones(outputs));
    let (x, mut dx) = (ones(inputs * 4), blank(inputs * 4));
    let (mut dy, mut y) = (ones(outputs * 4), blank(outputs * 4));
    let (mut dw, mut dbias) = (blank(filter.len()), blank(outputs));
    let same = Conv::new(batch, inputs, outputs, &image, &[3, 3]).padding(&[(1, 1); 2]).bias().relu();
    let mut packed = same.clone().training().plan()?.pack_weights(&filter)?;
    let mut packed_for_data = same.data_gradient()?.plan()?.pack_weights(&filter)?;
    snippet!(training_1);
    // Each of the four pixels is in every window.
    assert_near(&y, x.len() as f32 + 1.0);
    assert_near(&dx, dy.len() as f32);
    assert_near(&dbias, 4.0);
    snippet!(training_2);
    Ok(())
}

#[test]
fn tuning() -> Outcome {
    enter_a_directory_with_a_tuning_file();
    let conv = small_conv();
    snippet!(tuning_1);
    Ok(())
}
