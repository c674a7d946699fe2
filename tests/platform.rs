//! The library in a process that Linux, or its own environment, has restricted.

#![cfg(target_os = "linux")]

#[path = "library/support/process.rs"]
mod process;

use std::{env, fs};

use kernelsmith::cpu::Isa;
use kernelsmith::{Cache, Context, Error, Gemm, GemmPlan, Scratch, Threads};

use self::process::{in_own_process, status};

/// Multiplies ones by twos, and checks that C is right or, after an error, untouched.
fn multiply(plan: &GemmPlan, threads: &Threads) -> Result<(), Error> {
    let (a, b, mut c) = (vec![1.0; plan.a().len()], vec![2.0; plan.b().len()], vec![-1.0; plan.c().len()]);
    let result = plan.run(&a, &b[..], &mut c, &mut Scratch::new(plan.scratch_bytes(threads.count())), threads);
    let expected = if result.is_ok() { 2.0 * plan.a().shape()[1] as f32 } else { -1.0 };
    assert!(c.iter().all(|&element| element == expected));
    result
}

#[test]
fn a_process_denied_executable_memory_runs_on_the_interpreter() {
    in_own_process(&[], || {
        let (refuse_exec_gain, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
        // SAFETY: this only restricts the process, which exists for this test.
        if unsafe { libc::prctl(libc::PR_SET_MDWE, refuse_exec_gain, unused, unused, unused) } != 0 {
            return eprintln!("not tested: PR_SET_MDWE needs Linux 6.3");
        }
        let plan = Gemm::new(5, 7, 9).plan().unwrap();
        assert_eq!(plan.explain(1).unwrap().cpu.target.isa, Isa::Interpreter);
        multiply(&plan, &Threads::serial()).unwrap();
    });
}

#[test]
fn the_variable_caps_every_context() {
    in_own_process(&[("KERNELSMITH_MAX_ISA", "Interpreter")], || {
        for context in [Context::default(), Context::default().with_max_isa(Isa::Avx512)] {
            assert_eq!(context.cpu().unwrap().target.isa, Isa::Interpreter);
        }
    });
}

/// The tests that run under this cap would also pass on the interpreter, if it stood in unnoticed.
#[cfg(feature = "cranelift")]
#[test]
fn a_cap_of_cranelift_gives_its_machine_code() {
    in_own_process(&[("KERNELSMITH_MAX_ISA", "cranelift")], || {
        let plan = Gemm::new(5, 7, 9).plan().unwrap();
        let explanation = plan.explain(1).unwrap();
        assert_eq!(explanation.cpu.target.isa, Isa::Cranelift);
        assert!(!explanation.kernels.is_empty() && explanation.kernels.iter().all(|kernel| !kernel.code.is_empty()));
        multiply(&plan, &Threads::serial()).unwrap();
    });
}

#[test]
fn a_misspelt_cap_is_an_error_that_quotes_it() {
    in_own_process(&[("KERNELSMITH_MAX_ISA", "avx3")], || {
        let error = Gemm::new(2, 2, 2).plan().unwrap_err();
        assert!(matches!(error, Error::Environment { .. }));
        assert!(error.to_string().starts_with("KERNELSMITH_MAX_ISA: unknown back end \"avx3\""), "{error}");
    });
}

#[test]
fn small_work_starts_no_thread() {
    in_own_process(&[], || {
        let before = status("Threads:");
        Threads::default().parallel_for(1000, |range| assert_eq!(range, 0..1000));
        let (plan, mut c) = (Gemm::new(1, 1, 1).plan().unwrap(), [0.0]);
        plan.run(&[2.0], &[3.0][..], &mut c, &mut Scratch::new(plan.scratch_bytes(1)), &Threads::default()).unwrap();
        assert_eq!((c, status("Threads:")), ([6.0], before));
    });
}

#[test]
fn memory_and_mappings_stay_flat_over_many_shapes() {
    in_own_process(&[], || {
        let footprint = || (status("VmRSS:"), fs::read_to_string("/proc/self/maps").unwrap().lines().count());
        for budget in [0, 1 << 20] {
            let context = Context::default().with_cache(Cache::new(budget));
            let plan = |i: usize| _ = Gemm::new(1 + i % 13, 1 + i % 101, 1 + i % 199).plan_in(&context).unwrap();
            (0..1000).for_each(plan);
            let (kib, mappings) = footprint();
            (1000..6000).for_each(plan);
            let after = footprint();
            assert!(after.0 <= kib + 1024 && after.1 <= mappings + 4, "from {:?} to {after:?}", (kib, mappings));
        }
    });
}

#[cfg(all(target_arch = "aarch64", feature = "rayon"))]
#[test]
fn a_thread_with_another_sve_length_gets_an_error_or_stands_aside() {
    fn shorten_this_threads_vectors() {
        const PR_SVE_SET_VL: libc::c_int = 50;
        // SAFETY: no SVE register is live, since the test is compiled without SVE.
        assert_eq!(unsafe { libc::prctl(PR_SVE_SET_VL, 16_u64, 0_u64, 0_u64, 0_u64) }, 16);
    }

    let context = Context::default().with_max_isa(Isa::Sve { bits: 512 });
    let Isa::Sve { bits: planned @ 256.. } = context.cpu().unwrap().target.isa else {
        return eprintln!("not tested: needs SVE with more than one length");
    };
    let plan = Gemm::new(200, 200, 200).plan_in(&context).unwrap();
    assert!(plan.explain(3).unwrap().tasks > 1);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).start_handler(|_| shorten_this_threads_vectors());
    let pool = pool.build().unwrap();
    let on_short_thread = pool.install(|| multiply(&plan, &Threads::serial()));
    assert_eq!(on_short_thread, Err(Error::VectorLength { planned, thread: 128 }));
    multiply(&plan, &Threads::pool(&pool)).unwrap();
}

fn take_perf_map() -> std::io::Result<String> {
    let path = format!("/tmp/perf-{}.map", std::process::id());
    fs::read_to_string(&path).and_then(|map| fs::remove_file(path).map(|()| map))
}

#[test]
fn the_perf_map_names_each_address_once_and_only_when_asked() {
    for asked in ["0", "1"] {
        in_own_process(&[("KERNELSMITH_PERF_MAP", asked)], || {
            let (context, _stale) = (Context::default().with_cache(Cache::new(0)), take_perf_map());
            // Each plan is dropped before the next, whose kernels would otherwise get its pages.
            let kernels = |k| Gemm::new(3, 5, k).plan_in(&context).unwrap().explain(1).unwrap().kernels;
            let kernels: Vec<_> = (1..100).flat_map(kernels).filter(|kernel| !kernel.code.is_empty()).collect();
            let map = take_perf_map();
            if env::var("KERNELSMITH_PERF_MAP").unwrap() == "0" {
                return assert!(map.is_err());
            }
            let (map, mut ranges) = (map.unwrap_or_default(), Vec::new());
            assert_eq!(map.lines().count(), kernels.len());
            for (line, kernel) in map.lines().zip(kernels) {
                let fields: Vec<_> = line.split(' ').collect();
                let [start, bytes] = [0, 1].map(|field| usize::from_str_radix(fields[field], 16).unwrap());
                assert_eq!(fields[2], format!("kernelsmith::{}", kernel.name));
                assert!(bytes >= kernel.code.len());
                ranges.push((start, start + bytes));
            }
            ranges.sort();
            assert!(ranges.is_sorted_by(|first, next| first.1 <= next.0));
        });
    }
}
