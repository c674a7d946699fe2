//! Dumps that gcc has linked, run against the JIT. Registering lasts, so one test does all that needs it.

use std::ffi::{CString, c_void};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use kernelsmith::bundle::{Manifest, register_bundle};
use kernelsmith::cpu::{Abi, Cpu, Isa, Target};
use kernelsmith::tuning::Choices;
use kernelsmith::*;
use kernelsmith_dump::{Dump, Listing, Platform};
use kernelsmith_reference::fill_zero_mean;

use crate::problems::{self, filled};

/// Holds the directory, in the process that is denied executable memory.
const CHILD: &str = "KERNELSMITH_TEST_CHILD";
const CALLER: &str = "#include \"net.h\"\nvoid small(float *a, float *b, float *c) { net_gemm0(a, b, c); }\n";

fn data(len: usize) -> Vec<f32> {
    let mut values = vec![0.0; len];
    fill_zero_mean(&mut values, 1, len as u64);
    values
}

fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// The results of problems of each kind, planned in `context`, the small product first.
fn results(context: &Context) -> Result<Vec<u8>> {
    let (threads, scratch, mut all) = (&Threads::serial(), &mut *Scratch::new(1 << 20), Vec::new());
    let mut keep = |tensor: &Tensor, run: &mut dyn FnMut(&mut [f32]) -> Result<()>| {
        let mut output = vec![f32::NAN; tensor.len()];
        run(&mut output).map(|()| all.extend(output))
    };
    let of = |tensor: &Tensor| data(tensor.len());

    let plan = problems::small_gemm().plan_in(context)?;
    keep(plan.c(), &mut |c| plan.run(&of(plan.a()), &of(plan.b()), c, scratch, threads))?;
    let gradients = problems::small_gemm().gradients().accumulate().plan_in(context)?;
    keep(plan.a(), &mut |a| gradients.run_a(&of(plan.c()), &of(plan.b()), a, scratch, threads))?;
    let plan = problems::packed_gemm().plan_in(context)?;
    let (b, operands) = (plan.pack_weights(&of(plan.b()))?, data(40));
    keep(plan.c(), &mut |c| plan.run_with(&of(plan.a()), &b, &[&operands, &operands[..2]], c, scratch, threads))?;

    // The last spells the same problem as the bundle's in another way.
    let respelt = problems::strided().padding(&[(1, 0); 2]).input_layout(Layout::Strided(vec![480, 80, 10, 1]));
    for conv in [problems::winograd(), problems::strided().data_gradient()?, respelt] {
        let weights = conv.plan_in(context).and_then(|plan| plan.pack_weights(&of(plan.filter())))?;
        let plan = conv.plan_for_in(&weights, context)?;
        let operands = plan.operands().iter().map(|tensor| &operands[..tensor.len()]).collect::<Vec<_>>();
        keep(plan.output(), &mut |y| plan.run_with(&of(plan.input()), &weights, &operands, y, scratch, threads))?;
    }
    let plan = problems::strided().weight_gradient().bias().plan_in(context)?;
    let (x, dy) = (of(plan.input()), of(plan.output_gradient()));
    keep(plan.filter(), &mut |dw| plan.run(&x, &dy, dw, Some(&mut [0.0; 10]), scratch, threads))?;
    let plan = problems::attention().plan_in(context)?;
    keep(plan.output(), &mut |y| plan.run(&of(plan.q()), &of(plan.k()), &of(plan.v()), y, scratch, threads))?;
    for plan in [problems::softsign().plan_in(context)?, problems::custom(3).plan_in(context)?] {
        keep(plan.output(), &mut |y| plan.run(&[&of(&plan.inputs()[0])], y, scratch, threads))?;
    }
    assert!(all.iter().all(|value| value.is_finite()));
    Ok(bytes(&all))
}

/// Dumps into `directory`, lets `edit` change the object, and links that with a C caller into a shared library.
fn link(manifest: &Manifest, directory: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    Dump::new(manifest, Listing::None).unwrap().write(directory).unwrap();
    let mut object = fs::read(directory.join("net.o")).unwrap();
    edit(&mut object);
    fs::write(directory.join("net.o"), object).unwrap();
    fs::write(directory.join("caller.c"), CALLER).unwrap();
    let arguments =
        "-std=c99 -Wall -Wextra -Wno-trigraphs -Werror -Wl,--fatal-warnings -shared -fPIC caller.c net.o -o net.so";
    let mut gcc = Command::new(format!("{}-linux-gnu-gcc", env::consts::ARCH));
    let output = gcc.args(arguments.split(' ')).current_dir(directory).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn symbol(directory: &Path, name: &str) -> *const c_void {
    let [path, name] = [directory.join("net.so").to_str().unwrap(), name].map(|text| CString::new(text).unwrap());
    // SAFETY: the library has no initialisers, and is never closed.
    let address = unsafe { libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    assert!(!address.is_null());
    address
}

fn register(directory: &Path) -> Result<()> {
    // SAFETY: this is a dump's symbol, in a library that stays loaded.
    unsafe { register_bundle(symbol(directory, "net_bundle")) }
}

/// From now on, merely asking for executable memory kills the process.
fn forbid_executable_memory() {
    use libc::*;
    let statement = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let (call, protection) = (std::mem::offset_of!(seccomp_data, nr), std::mem::offset_of!(seccomp_data, args) + 16);
    let mut filter = [
        statement(BPF_LD | BPF_W | BPF_ABS, call as u32, 0, 0),
        statement(BPF_JMP | BPF_JEQ, SYS_mmap as u32, 1, 0),
        statement(BPF_JMP | BPF_JEQ, SYS_mprotect as u32, 0, 3),
        statement(BPF_LD | BPF_W | BPF_ABS, protection as u32, 0, 0),
        statement(BPF_JMP | BPF_JSET, PROT_EXEC as u32, 0, 1),
        statement(BPF_RET, SECCOMP_RET_KILL_PROCESS, 0, 0),
        statement(BPF_RET, SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: this only restricts the thread, in a process that exists for this test.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64), 0);
        assert_eq!(prctl(PR_SET_SECCOMP, c_ulong::from(SECCOMP_MODE_FILTER), &raw const program), 0);
    }
}

fn run_on_the_bundle(directory: &Path) {
    register(directory).and_then(|()| register(directory)).unwrap();
    let context = Context::default().with_cache(Cache::new(0));
    assert!(results(&context).unwrap() == fs::read(directory.join("expected")).unwrap());
    let profile = Profile::default();
    assert!(results(&context.clone().with_profile(profile.clone())) == results(&context));
    assert!(!profile.take().is_empty());
    // One plan serves both spellings, but only given strides admit a longer slice.
    let run =
        |gemm: Gemm| gemm.plan_in(&context)?.run(&data(46), &data(63), &mut [0.0; 35], &mut [], &Threads::serial());
    assert!(matches!(run(problems::small_gemm()), Err(Error::SliceTooLong { tensor: "A", .. })));
    assert_eq!(run(problems::small_gemm().a_strides(&[9, 1])), Ok(()));
    assert_eq!(context.cache().stats(), Cache::new(0).stats());
}

#[test]
fn a_bundle_gives_the_jits_bits_without_executable_memory() {
    if let Some(directory) = env::var_os(CHILD) {
        symbol(directory.as_ref(), "net_bundle");
        forbid_executable_memory();
        run_on_the_bundle(directory.as_ref());
        println!("the bundle ran");
        // The filter works if a kernel that the bundle lacks is the end of the process.
        return drop(problems::custom(4).plan());
    }
    let native = Isa::available().into_iter().filter(|isa| !matches!(isa, Isa::Interpreter | Isa::Cranelift));
    let root = tempfile::tempdir().unwrap();
    let contexts = native.map(|isa| Context::default().with_max_isa(isa));
    let mut directories = Vec::new();
    for (context, cpu) in contexts.map(|context| (context.clone(), context.cpu().unwrap())) {
        let (directory, expected) = (root.path().join(cpu.target.isa.to_string()), results(&context).unwrap());
        link(&filled(Platform::host().unwrap().manifest_for("net", None, cpu).unwrap()), &directory, |_| ());
        fs::write(directory.join("expected"), &expected).unwrap();

        let mut c = [f32::NAN; 35];
        // SAFETY: the C function has this type, the CPU runs its kernel, and the matrices have the problem's sizes.
        unsafe {
            type Small = unsafe extern "C" fn(*const f32, *const f32, *mut f32);
            let small = std::mem::transmute::<*const c_void, Small>(symbol(&directory, "small"));
            small(data(45).as_ptr(), data(63).as_ptr(), c.as_mut_ptr());
        }
        assert!(expected.starts_with(&bytes(&c)));
        directories.push(directory);
    }
    // An emulator can neither start this program again nor filter its system calls.
    if env::var_os("KERNELSMITH_TEST_EMULATED").is_some() {
        return directories.iter().take(1).for_each(|directory| run_on_the_bundle(directory));
    }
    for directory in directories {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).current_dir(&directory);
        let output = child.env(CHILD, &directory).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("the bundle ran"), "{output:?}");
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&output.status), Some(libc::SIGSYS));
    }
}

#[test]
fn a_bundle_that_does_not_fit_is_refused_by_name() {
    let (root, host) = (tempfile::tempdir().unwrap(), Cpu::host().unwrap());
    let Ok(mut manifest) = Platform::host().unwrap().manifest_for("net", None, host) else {
        return eprintln!("not tested: this CPU has no native back end");
    };
    manifest.add("head", problems::small_gemm(), &Choices::default()).unwrap();
    let stored = manifest.generate().unwrap().manifest.to_string();

    // Each case links the host's code under the manifest of another bundle, which is no longer than its own.
    let refusal = |case: &str, other: String| {
        let (directory, padded) = (root.path().join(case), format!("{other:<0$}", stored.len()));
        link(&manifest, &directory, |object| {
            let start = object.windows(stored.len()).position(|window| window == stored.as_bytes()).unwrap();
            object[start..][..stored.len()].copy_from_slice(padded.as_bytes());
        });
        register(&directory).unwrap_err().to_string()
    };
    let other = |target| {
        let mut other = Manifest::new("net", "", Cpu { target, ..host }).unwrap();
        other.add("head", problems::small_gemm(), &Choices::default()).map(|()| other).unwrap()
    };

    let foreign = [Isa::Avx512, Isa::Neon, Isa::Sve { bits: 128 }, Isa::Sve { bits: 512 }];
    for isa in foreign.into_iter().filter(|isa| !Isa::available().contains(isa)) {
        let message = refusal(&isa.to_string(), other(Target::new(isa, host.target.abi)).to_string());
        assert!(
            message.starts_with(&format!("bundle net is refused: it is for {isa}, but this CPU gives")),
            "{message}"
        );
    }
    let message = refusal("abi", other(Target::new(host.target.isa, Abi::Win64)).to_string());
    assert!(message.starts_with("bundle net is refused: it has the Win64 calling convention"), "{message}");
    // Like one from another release, this manifest has no kernel with the digest of what the library generates.
    let message = refusal("stale", other(host.target).to_string());
    assert!(message.starts_with("bundle net is refused: for problem \"head\", its kernel contract_"), "{message}");

    for wrong in [std::ptr::null(), c"not a bundle".as_ptr().cast()] {
        // SAFETY: eight bytes are all that is read of something else.
        assert!(matches!(unsafe { register_bundle(wrong) }, Err(Error::Invalid { .. })));
    }
}
