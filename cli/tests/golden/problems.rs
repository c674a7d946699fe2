//! The problems whose plans are pinned.

use std::fs;
use std::path::Path;
use std::process::Command;

use kernelsmith::bundle::Manifest;
use kernelsmith::{
    Activation, ArgReduce, Elementwise, Expr, Gemm, LayerNorm, Layout, Operator, Pad, Pool, Problem, Reduce, Reduction,
    Softmax,
};

const SUITES: [&str; 7] = ["headline", "conv3x3", "conv", "gemm", "gemm-small", "sdpa", "training"];

/// Kinds of plan that no suite has, as lines of a batch file.
const OTHER_KINDS: &str = "
    --conv --reset --alg=AUTO --dir=FWD_B --stag=abx --dtag=abx --attr-post-ops=sum+relu mb1ic32ih160oc32kh3ph1
    --conv --reset --alg=AUTO --dir=FWD_I --stag=abx --dtag=abx mb1ic96ih28oc24kh1
    --conv --reset --alg=AUTO --dir=FWD_I mb1ic16id16oc32kd3pd1
    --conv --reset --alg=AUTO --dir=BWD_WB --stag=abx --dtag=abx mb4ic24ih30oc40kh5ph2
    --deconv --reset --alg=AUTO --dir=FWD_B mb1ic128ih32oc64kh4sh2ph1
    --matmul --reset --stag=ba --wtag=ba 300x200:200x100
    --matmul --reset --wtag=ab 2x4096:4096x1024 512x512:512x512
    --matmul --reset --wtag=abc 96x49x32:96x32x49
";

/// The program's options for a kind of problem in a suite.
fn options(kind: &str) -> String {
    let convolution = |direction| format!("--conv --reset --dir={direction} --alg=AUTO --stag=axb --dtag=axb");
    match kind {
        "conv" => convolution("FWD_I"),
        "data-gradient" => convolution("BWD_D"),
        "weight-gradient" => convolution("BWD_W"),
        "gemm" => "--matmul --reset --wtag=any".into(),
        "gemm-plain" => "--matmul --reset --wtag=abx".into(),
        "sdpa" => "--sdpa --reset --ktag=abdc".into(),
        _ => panic!("a suite has an unknown kind of problem: {kind}"),
    }
}

fn batch_file() -> String {
    let mut batch = String::new();
    for suite in SUITES {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../benches/peers/suites").join(suite);
        for line in fs::read_to_string(path).unwrap().lines().filter(|line| !line.starts_with('#')) {
            let [kind, shape, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
            let mask = if shape.ends_with("_ncausal") { "--mask=causal_top_left" } else { "" };
            batch += &format!("{} {mask} {shape}\n", options(kind));
        }
    }
    batch + OTHER_KINDS
}

/// The program turns its own syntax into descriptors, and a manifest brings them back.
fn from_the_program() -> Vec<(String, Problem)> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("batch"), batch_file()).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_kernelsmith"))
        .current_dir(&directory)
        .args("dump --out . --target x86_64-unknown-linux-gnu --cpu zen3 --conv --batch=batch".split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let manifest = Manifest::load(directory.path().join("kernels.json")).unwrap();
    manifest.problems().map(|(name, problem, _)| (name.to_owned(), problem.clone())).collect()
}

/// What the program has no syntax for, with about so many elements.
fn from_descriptors(elements: usize) -> Vec<(String, Problem)> {
    let flat = &[elements][..];
    let matrix = &[elements / 1000, 1000][..];
    let short_rows = &[elements / 10, 10][..];
    let batch = elements.div_ceil(32 * 30 * 30);
    let max_pool = Pool::max(batch, 32, &[30, 30], &[3, 3]).strides(&[2, 2]).padding(&[(1, 1); 2]);
    let planar_pool = max_pool.clone().input_layout(Layout::ChannelsFirst).output_layout(Layout::ChannelsFirst);
    let transposed = Layout::Strided(vec![1, matrix[0]]);
    let problems: [(&str, Problem); _] = [
        ("gelu", Elementwise::unary(Activation::GeluErf, flat).into()),
        ("exp", Elementwise::new(Expr::input(0).exp(), &[flat]).into()),
        ("add row", Elementwise::binary(Operator::Add, matrix, &[1000]).into()),
        ("add transposed", Elementwise::binary(Operator::Add, matrix, matrix).input_layout(1, transposed).into()),
        ("sum", Reduce::new(Reduction::Sum, flat, &[0]).into()),
        ("mean of rows", Reduce::new(Reduction::Mean, matrix, &[1]).into()),
        ("sum of columns", Reduce::new(Reduction::Sum, matrix, &[0]).into()),
        ("argmax of short rows", ArgReduce::max(short_rows, &[1]).into()),
        ("softmax of rows", Softmax::new(matrix, 1).into()),
        ("softmax of short rows", Softmax::new(short_rows, 1).into()),
        ("softmax of columns", Softmax::new(matrix, 0).into()),
        ("layer norm", LayerNorm::new(matrix, &[1]).scale().shift().into()),
        ("max pool NHWC", max_pool.into()),
        ("max pool NCHW", planar_pool.into()),
        ("average pool", Pool::average(batch, 32, &[30, 30], &[2, 2]).into()),
        ("pad", Pad::new(&[batch, 32, 30, 30], &[(0, 0), (0, 0), (1, 1), (1, 1)]).into()),
        ("gradients of a product", Gemm::new(elements / 1000, 96, 1000).bias().gradients().into()),
    ];
    problems.map(|(name, problem)| (format!("{name}, {elements} elements"), problem)).into()
}

/// Each with its name.
pub fn all() -> Vec<(String, Problem)> {
    [from_the_program(), from_descriptors(30_000), from_descriptors(8_000_000)].concat()
}
