use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use kernelsmith::cpu::Isa;
use kernelsmith::*;
use kernelsmith_c::attention::*;
use kernelsmith_c::buffer::ks_output;
use kernelsmith_c::call::ks_run_with_key_counts;
use kernelsmith_c::context::*;
use kernelsmith_c::conv::*;
use kernelsmith_c::gemm::*;
use kernelsmith_c::pass::*;
use kernelsmith_c::plan::{ks_plan_destroy, ks_plan_explain};
use kernelsmith_c::post_op::*;
use kernelsmith_c::status::{KS_BUFFER_TOO_SMALL, KS_INVALID_ARGUMENT, KS_OK};
use kernelsmith_c::tensor::*;
use kernelsmith_c::threads::{ks_threads, ks_work};
use kernelsmith_c::weights::*;

use crate::{Trial, get, input, last_error, output, strided};

/// One convolution in both languages, with a different value in every field.
fn layer(transposed: bool) -> (ks_conv, Conv) {
    let output_padding = usize::from(transposed);
    let axis = |image, kernel, stride, dilation, padding_before, padding_after| ks_conv_axis {
        image,
        kernel,
        stride,
        dilation,
        padding_before,
        padding_after,
        output_padding,
    };
    let layout = |kind| ks_layout { kind, ..Default::default() };
    let mut c = ks_conv { batch: 3, in_channels: 4, out_channels: 6, groups: 2, bias: 1, ..ks_conv_default() };
    (c.input, c.filter) = (layout(KS_LAYOUT_CHANNELS_FIRST), layout(KS_LAYOUT_CHANNELS_LAST));
    (c.axes[0], c.axes[1], c.transposed) = (axis(9, 3, 2, 1, 1, 0), axis(11, 2, 3, 2, -1, 2), transposed.into());
    let rust = Conv::new(3, 4, 6, &[9, 11], &[3, 2]).groups(2).strides(&[2, 3]).dilations(&[1, 2]);
    let rust = rust.padding(&[(1, 0), (-1, 2)]).output_padding(&[output_padding; 2]);
    let rust = rust.input_layout(Layout::ChannelsFirst).filter_layout(Layout::ChannelsLast);
    (c, if transposed { rust.transposed() } else { rust })
}

fn expected(conv: &Conv, trial: &Trial) -> [Vec<f32>; 1] {
    [conv.run(&trial.inputs[0], &trial.plain_weights, &trial.slices()[1..]).unwrap()]
}

fn plus(old: &[Vec<f32>], new: &[Vec<f32>]) -> Vec<Vec<f32>> {
    old.iter().zip(new).map(|(old, new)| old.iter().zip(new).map(|(old, new)| old + new).collect()).collect()
}

#[test]
fn every_pass_of_a_convolution() {
    for (c, rust) in [layer(false), layer(true)] {
        let trial = |pass, accumulate| Trial::new(ks_plan_conv, &ks_conv { pass, accumulate, ..c });
        for (pass, conv) in
            [(KS_PASS_FORWARD, rust.clone().bias()), (KS_PASS_DATA_GRADIENT, rust.data_gradient().unwrap())]
        {
            let mut trial = trial(pass, 0);
            assert_eq!(expected(&conv, &trial), trial.run());
        }

        let (mut weights, plan) = (trial(KS_PASS_WEIGHT_GRADIENT, 0), rust.weight_gradient().bias().plan().unwrap());
        let (mut filter, mut bias, [x, dy]) = (vec![0.0; plan.filter().len()], vec![0.0; 6], &weights.inputs[..])
        else {
            panic!("two inputs")
        };
        plan.run(x, dy, &mut filter, Some(&mut bias), &mut weights.scratch, &Threads::serial()).unwrap();
        assert_eq!(weights.run(), [filter, bias]);

        for pass in [KS_PASS_DATA_GRADIENT, KS_PASS_WEIGHT_GRADIENT] {
            let mut adding = trial(pass, 1);
            let sums = plus(&adding.outputs, trial(pass, 0).run()).concat();
            // Only the order of the additions differs. These sums stay below 4, where an ulp is at most 2.4e-7.
            assert!(adding.run().concat().iter().zip(sums).all(|(found, sum)| (found - sum).abs() < 1e-6));
        }
    }
}

#[test]
fn the_gradients_of_a_product() {
    let mut c = ks_gemm { m: 3, n: 5, k: 7, alpha: 2.0, batch_rank: 1, b: strided(&[0, 1, 7]), ..ks_gemm_default() };
    c.a_batch[0] = 2;
    let trial = |pass, bias, accumulate| Trial::new(ks_plan_gemm, &ks_gemm { pass, bias, accumulate, ..c });
    let gradients = Gemm::new(3, 5, 7).alpha(2.0).batch(&[2], &[1]).b_strides(&[0, 1, 7]).gradients();
    let (scratch, threads) = (&mut Scratch::new(1 << 16), &Threads::serial());

    let (mut data, mut da) = (trial(KS_PASS_DATA_GRADIENT, 0, 0), vec![f32::NAN; 42]);
    gradients.plan().unwrap().run_a(&data.inputs[0], &data.inputs[1], &mut da, scratch, threads).unwrap();
    assert_eq!(data.run(), [da]);
    let adding = ks_gemm { pass: KS_PASS_DATA_GRADIENT, accumulate: 1, ..c };
    assert_eq!(unsafe { ks_plan_gemm(null(), &adding, &mut null_mut()) }, KS_INVALID_ARGUMENT);

    for (bias, accumulate, gradients) in [(0, 0, gradients.clone()), (1, 1, gradients.accumulate())] {
        let (mut weights, plan) = (trial(KS_PASS_WEIGHT_GRADIENT, bias, accumulate), gradients.plan().unwrap());
        let mut expected = weights.outputs.clone();
        let shorten = |_: &mut _, _: &mut [_], outputs: &mut [ks_output]| outputs[bias as usize].bytes -= 4;
        assert_eq!((weights.run_edited(shorten), &weights.outputs), (KS_BUFFER_TOO_SMALL, &expected));

        plan.run_b(&weights.inputs[0], &weights.inputs[1], &mut expected[0], scratch, threads).unwrap();
        expected[1..].iter_mut().for_each(|bias| plan.run_bias(&weights.inputs[1], bias, scratch, threads).unwrap());
        assert_eq!(weights.run(), expected);
    }
}

#[test]
fn weights_serve_another_image_and_can_be_repacked() {
    let square = |image, weights| {
        let mut conv = ks_conv { in_channels: 16, out_channels: 16, weights, ..ks_conv_default() };
        conv.axes = [ks_conv_axis { image, kernel: 3, ..conv.axes[0] }; 3];
        Trial::new(ks_plan_conv, &ks_conv { algorithm: KS_ALGORITHM_WINOGRAD, ..conv })
    };
    let first = square(20, null());
    assert_eq!(square(4, null()).run_edited(|call, _, _| call.weights = first.weights), KS_INVALID_ARGUMENT);

    let mut second = square(4, first.weights);
    let (plain, scratch) = (input(&second.plain_weights), output(&mut second.scratch));
    assert_eq!(unsafe { ks_repack_weights(second.plan, plain, first.weights, scratch, null()) }, KS_OK);
    assert_eq!(second.run_edited(|call, _, _| call.weights = first.weights), KS_OK, "{}", last_error());
    assert_eq!(second.outputs.clone(), second.run());
}

#[test]
fn products_with_every_post_op() {
    let (alpha, beta, spans) = (-0.25, 0.75, 0b011);
    let binary = |operator| PostOp::Binary { operator, spans: Spans(spans) };
    let post_ops = [
        (KS_POST_OP_SUM, PostOp::Sum { scale: alpha }),
        (KS_POST_OP_ADD, binary(Operator::Add)),
        (KS_POST_OP_SUB, binary(Operator::Sub)),
        (KS_POST_OP_MUL, binary(Operator::Mul)),
        (KS_POST_OP_DIV, binary(Operator::Div)),
        (KS_POST_OP_MIN, binary(Operator::Min)),
        (KS_POST_OP_MAX, binary(Operator::Max)),
    ];
    let activations = [
        (KS_POST_OP_RELU, Activation::Relu),
        (KS_POST_OP_LEAKY_RELU, Activation::LeakyRelu { slope: alpha }),
        (KS_POST_OP_CLIP, Activation::Clip { low: alpha, high: beta }),
        (KS_POST_OP_GELU_ERF, Activation::GeluErf),
        (KS_POST_OP_GELU_TANH, Activation::GeluTanh),
        (KS_POST_OP_SWISH, Activation::Swish { beta: alpha }),
        (KS_POST_OP_HARD_SWISH, Activation::HardSwish { alpha, beta }),
        (KS_POST_OP_LOGISTIC, Activation::Logistic),
        (KS_POST_OP_TANH, Activation::Tanh),
        (KS_POST_OP_LINEAR, Activation::Linear { scale: alpha, shift: beta }),
    ];
    let mut c = ks_gemm { m: 3, n: 5, k: 7, alpha: 2.0, beta: 0.5, bias: 1, batch_rank: 1, ..ks_gemm_default() };
    (c.a_batch[0], c.a, c.b, c.c) = (2, strided(&[30, 8, 1]), strided(&[0, 1, 7]), strided(&[20, 6, 1]));
    let rust = Gemm::new(3, 5, 7).alpha(2.0).beta(0.5).bias().batch(&[2], &[1]);
    let rust = rust.a_strides(&[30, 8, 1]).b_strides(&[0, 1, 7]).c_strides(&[20, 6, 1]);

    for (kind, post_op) in post_ops.into_iter().chain(activations.map(|(kind, f)| (kind, PostOp::Activation(f)))) {
        let (packed, post_ops) = (kind % 2, &ks_post_op { kind, alpha, beta, spans });
        let mut trial = Trial::new(ks_plan_gemm, &ks_gemm { packed, post_ops, post_op_count: 1, ..c });
        let (rust, mut expected) = (rust.clone().post_op(post_op), trial.outputs[0].clone());
        let (plan, inputs) = (if packed == 1 { rust.packed() } else { rust }.plan().unwrap(), trial.slices());
        let weights = plan.pack_weights(&trial.plain_weights).ok();
        let (b, operands) =
            weights.as_ref().map_or_else(|| (inputs[1].into(), &inputs[2..]), |b| (Weights::from(b), &inputs[1..]));
        plan.run_with(inputs[0], b, operands, &mut expected, &mut trial.scratch.clone(), &Threads::serial()).unwrap();
        assert_eq!(trial.run(), [expected], "kind {kind}");
    }
}

#[test]
fn attention_with_each_mask() {
    let plain = ks_attention { batch: 2, heads: 4, queries: 3, keys: 8, head_size: 5, ..ks_attention_default() };
    let rust = Attention::new(3, 8, 5).batch(2).heads(4, 4);
    let mut trial = Trial::new(ks_plan_attention, &ks_attention { causal: KS_CAUSAL_TOP_LEFT, ..plain });
    let expected = rust.clone().causal(Corner::TopLeft).run(&trial.inputs[0], &trial.inputs[1], &trial.inputs[2], None);
    assert_eq!(trial.run(), [expected.unwrap()]);

    let mut c = ks_attention { key_heads: 2, value_size: 6, scale: 0.7, causal: KS_CAUSAL_BOTTOM_RIGHT, ..plain };
    (c.k, c.mask_shape) = (strided(&[80, 40, 1, 8]), [1, 1, 3, 8]);
    let rust = rust.heads(4, 2).value_size(6).scale(0.7).causal(Corner::BottomRight).k_strides(&[80, 40, 1, 8]);
    let shown: [bool; 24] = std::array::from_fn(|index| index % 5 != 0);
    for (mask_kind, kind) in [(KS_MASK_ADDITIVE, MaskKind::Additive), (KS_MASK_BOOLEAN, MaskKind::Boolean)] {
        let (mut trial, keys) = (Trial::new(ks_plan_attention, &ks_attention { mask_kind, ..c }), 6);
        let [q, k, v, added] = trial.slices()[..] else { panic!("four inputs") };
        let (mask, buffer) = match kind {
            MaskKind::Additive => (Mask::Additive(added), input(added)),
            MaskKind::Boolean => (Mask::Boolean(&shown), input(&shown)),
        };
        let (inputs, mut expected) = (AttentionInputs::new(q, k, v).mask(mask).keys(keys), vec![0.0; 144]);
        let plan = rust.clone().mask(kind, c.mask_shape).plan().unwrap();
        plan.run_with(inputs, &mut expected, &mut trial.scratch.clone(), &Threads::serial()).unwrap();
        assert_eq!(trial.run_edited(|call, inputs, _| (call.keys, inputs[3]) = (&keys, buffer)), KS_OK);
        assert_eq!(trial.outputs, [expected]);
    }
}

#[test]
fn attention_with_a_key_count_for_each_sequence() {
    let mut trial = Trial::new(ks_plan_attention, &ks_attention { batch: 2, keys: 8, ..ks_attention_default() });
    let ([q, k, v], counts, mut expected) = ([0, 1, 2].map(|index| trial.slices()[index]), [3, 7], [0.0; 2]);
    let (plan, inputs) = (Attention::new(1, 8, 1).batch(2).plan().unwrap(), AttentionInputs::new(q, k, v));
    plan.run_with(inputs.key_counts(&counts), &mut expected, &mut trial.scratch.clone(), &Threads::serial()).unwrap();

    let mut run = |counts: &[usize], keys: *const usize| {
        let run = |plan, call: &_| unsafe { ks_run_with_key_counts(plan, call, counts.as_ptr(), counts.len()) };
        (trial.run_by(|call, _, _| call.keys = keys, run), last_error())
    };
    assert_eq!(run(&counts, null()).0, KS_OK);
    for (counts, keys, cause) in
        [(&[3, 9][..], null(), "sequence 1 has 9 keys"), (&[3], null(), "has 1 entries"), (&counts, &3, "must be null")]
    {
        let (status, message) = run(counts, keys);
        assert!(status == KS_INVALID_ARGUMENT && message.contains(cause), "{message}");
    }
    let mut shared = [0_usize; 2];
    let start = shared.as_mut_ptr();
    let status = trial.run_by(
        |_, _, outputs| outputs[0].data = start.cast(),
        |plan, call| unsafe { ks_run_with_key_counts(plan, call, start, 2) },
    );
    assert_eq!((status, &last_error()[..]), (KS_INVALID_ARGUMENT, "output 0 overlaps the key counts"));
    assert_eq!(trial.outputs, [expected]);
}

#[test]
fn buffers_may_be_longer_than_their_tensors() {
    const TAIL: [f32; 3] = [7.0; 3];
    let passes = [KS_PASS_FORWARD, KS_PASS_DATA_GRADIENT, KS_PASS_WEIGHT_GRADIENT];
    let trials = || {
        let convs = passes.map(|pass| Trial::new(ks_plan_conv, &ks_conv { pass, bias: 1, ..ks_conv_default() }));
        let gemms = [0, 1].into_iter().flat_map(|packed| {
            [0, 1].into_iter().flat_map(move |bias| {
                passes.map(|pass| Trial::new(ks_plan_gemm, &ks_gemm { pass, bias, packed, ..ks_gemm_default() }))
            })
        });
        let attention = ks_attention { mask_kind: KS_MASK_ADDITIVE, ..ks_attention_default() };
        convs.into_iter().chain(gemms).chain([Trial::new(ks_plan_attention, &attention)])
    };
    for (mut exact, mut longer) in trials().zip(trials()) {
        let buffers = longer.inputs.iter_mut().chain(&mut longer.outputs).chain([&mut longer.plain_weights]);
        buffers.for_each(|buffer| buffer.extend(TAIL));
        if !longer.weights.is_null() {
            let (plain, scratch) = (input(&longer.plain_weights), output(&mut longer.scratch));
            unsafe {
                ks_weights_destroy(get(|weights| ks_pack_weights(longer.plan, plain, weights)));
                assert_eq!(ks_repack_weights(longer.plan, plain, longer.weights, scratch, null()), KS_OK);
            }
        }
        let expected: Vec<_> = exact.run().iter().map(|output| [&output[..], &TAIL].concat()).collect();
        assert_eq!(longer.run(), expected);
    }
}

#[test]
fn a_host_pool_may_make_any_number_of_calls() {
    unsafe extern "C" fn run(calls: *mut c_void, _: usize, work: ks_work, argument: *mut c_void) {
        (0..unsafe { calls.cast::<usize>().replace(usize::MAX) }).for_each(|_| unsafe { work(argument) });
    }
    let mut trial = Trial::new(ks_plan_gemm, &ks_gemm { m: 128, n: 128, k: 128, ..ks_gemm_default() });
    let expected = trial.run().to_vec();
    trial.scratch.resize(2 * trial.scratch.len(), 0);
    for mut calls in [0, 1, 5] {
        let threads = ks_threads { count: 2, run: Some(run), pool: (&raw mut calls).cast(), flush_denormals: 0 };
        trial.outputs[0].fill(f32::NAN);
        assert_eq!(trial.run_edited(|call, _, _| call.threads = &threads), KS_OK, "{}", last_error());
        assert_eq!((calls, &trial.outputs), (usize::MAX, &expected));
    }
}

#[test]
fn denormals_are_flushed_on_request() {
    let (mut trial, tiny) = (Trial::new(ks_plan_gemm, &ks_gemm_default()), f32::MIN_POSITIVE / 2.0);
    let can_flush = Context::default().cpu().unwrap().target.isa != Isa::Interpreter;
    trial.inputs = vec![vec![tiny], vec![1.0]];
    for flush_denormals in [1, 0] {
        let threads = ks_threads { flush_denormals, ..Default::default() };
        assert_eq!(trial.run_edited(|call, _, _| call.threads = &threads), KS_OK);
        assert_eq!(trial.outputs, [[if flush_denormals == 1 && can_flush { 0.0 } else { tiny }]]);
    }
}

#[test]
fn a_context_has_its_own_cache_and_back_end() {
    unsafe {
        let options =
            ks_context_options { cache_bytes: 1 << 20, max_isa: c"interpreter".as_ptr(), ..std::mem::zeroed() };
        let context = get(|context| ks_context_create(&options, context));
        let stats = || get(|stats| ks_cache_get_stats(context, stats));
        let [plan, again] = [(); 2].map(|()| get(|plan| ks_plan_gemm(context, &ks_gemm_default(), plan)));
        assert!(matches!(stats(), ks_cache_stats { hits: 1, entries: 1.., bytes: 1.., budget: 0x10_0000, .. }));
        assert_eq!([ks_cache_set_budget(context, 1 << 19), ks_cache_clear(context)], [KS_OK; 2]);
        assert!(matches!(stats(), ks_cache_stats { entries: 0, evictions: 1.., budget: 0x8_0000, .. }));
        ks_context_destroy(context);

        let length = get(|length| ks_plan_explain(plan, null(), null_mut(), 0, length));
        for capacity in [1, 10, length + 1] {
            let mut text = vec![b'#'; length + 2];
            assert_eq!(get(|whole| ks_plan_explain(plan, null(), text.as_mut_ptr().cast(), capacity, whole)), length);
            let written = CStr::from_bytes_until_nul(&text).unwrap().to_str().unwrap();
            assert_eq!((written.len(), text[capacity]), (capacity - 1, b'#'));
            assert_eq!(written.contains("interpreter"), capacity > length);
        }
        [plan, again].into_iter().for_each(|plan| ks_plan_destroy(plan));
    }
}
