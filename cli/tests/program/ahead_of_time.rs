//! `dump`, `tune`, `--choose` and `--tuning`.

use std::fs;

use kernelsmith::tuning::{Choices, Tuning};
use kernelsmith::{Context, Gemm};
use tempfile::{TempDir, tempdir};

use crate::{Run, finish, program, run};

fn run_in(directory: &TempDir, line: &str) -> Run {
    finish(program(line).current_dir(directory))
}

fn read(directory: &TempDir, name: &str) -> Vec<u8> {
    fs::read(directory.path().join(name)).unwrap()
}

#[test]
fn a_manifest_regenerates_the_same_files() {
    let here = tempdir().unwrap();
    let problems = "--conv ic8ih9oc8kh3n\"*/<script> --dir=BWD_WB ic8ih9oc8kh3 --sdpa 1x1x4x8:1x1x8x4:1x1x4x8";
    run_in(&here, &format!("dump --target aarch64-apple-darwin --isa neon --cpu=apple-m3 --ir --out a {problems}"))
        .expect(0, "kernels.s");
    run_in(&here, "dump --manifest a/kernels.json --ir --out b/c").expect(0, "kernels.o");
    for extension in ["o", "h", "s", "json"] {
        assert!(read(&here, &format!("a/kernels.{extension}")) == read(&here, &format!("b/c/kernels.{extension}")));
    }
}

#[test]
fn a_dump_that_fails_writes_nothing() {
    let here = tempdir().unwrap();
    for (arguments, message) in [
        ("4x4:4x4", "needs --out"),
        ("--out a", "no problem"),
        ("--out --isa avx2 4x4:4x4", "expected a value"),
        ("--out a 4x4:4x4 4x4:5x4", "INVALID_ARGUMENTS"),
        ("--out a 4x4:4x4 --dt=bf16 4x4:4x4", "SKIPPED"),
        ("--out a --choose=rows=77 4x4:4x4", "choice \"rows=77\""),
        ("--out a --target x86_64-pc-windows-msvc --isa neon 4x4:4x4", "does not run neon"),
        ("--out a --manifest gone.json", "gone.json: the manifest cannot be read"),
        ("--out a --manifest gone.json 4x4:4x4", "cannot go with --manifest"),
    ] {
        run_in(&here, &format!("dump {arguments}")).expect(1, message);
        assert_eq!(fs::read_dir(&here).unwrap().count(), 0);
    }
}

/// A limit of zero on a file's size kills the program at its first write.
#[cfg(unix)]
#[test]
fn a_killed_run_keeps_the_old_files_and_the_next_clears_up_after_it() {
    if std::env::var_os("KERNELSMITH_TEST_EMULATED").is_some() {
        return eprintln!("not tested: the limit would apply to the emulator");
    }
    let dump = "dump --target aarch64-apple-ios --out .";
    for (command, kept, count) in [(dump, "kernels.o", 4), ("tune --max-ms-per-prb=10 --out t.json", "t.json", 1)] {
        let here = tempdir().unwrap();
        let files = || fs::read_dir(&here).unwrap().count();
        run_in(&here, &format!("{command} 2x2:2x2")).expect(0, "");
        let before = read(&here, kept);

        let script = format!("ulimit -c 0 && ulimit -f 0 && exec \"$0\" {command} 3x3:3x3");
        let mut shell = std::process::Command::new("sh");
        let killed =
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_kernelsmith")]).current_dir(&here).output().unwrap();
        assert_eq!((killed.status.code(), files(), read(&here, kept)), (None, count + 1, before));

        run_in(&here, &format!("{dump} --name other 2x2:2x2")).expect(0, "other.o");
        assert_eq!(files(), count + 4);
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_small_product_runs_from_c_with_no_library() {
    if !kernelsmith::cpu::Isa::available().contains(&kernelsmith::cpu::Isa::Avx2) {
        return eprintln!("not tested: needs AVX2");
    }
    let here = tempdir().unwrap();
    run_in(&here, "dump --out . --name tiny --matmul --wtag=ab 1x2:2x2_n*/\\").expect(0, "tiny.h");
    let main =
        "int main(void) { float a[] = {1, 10}, b[] = {1, 2, 3, 4}, c[2]; tiny_gemm0(a, b, c); return c[0] + c[1]; }";
    fs::write(here.path().join("main.c"), format!("#include \"tiny.h\"\n{main}\n")).unwrap();
    let mut cc = std::process::Command::new("cc");
    finish(cc.args(["-Wall", "-Werror", "main.c", "tiny.o"]).current_dir(&here)).expect(0, "");
    finish(&mut std::process::Command::new(here.path().join("a.out"))).expect(31 + 42, "");
}

#[test]
fn choices_can_be_forced() {
    let forced = "--choose=algorithm=winograd,tile=1x2x3 --conv --alg=AUTO mb1ic8ih9oc8kh3";
    run(forced).expect(0, "0:PASSED").expect(0, "__REPRO: --choose=algorithm=winograd,tile=1x2x3 --conv");
    let explained = run(&format!("explain {forced}"));
    explained.expect(0, "F(2x3, 3x3)");
    let choices = explained.stdout.lines().find_map(|line| line.strip_prefix("--choose  ")).unwrap().trim();
    run(&format!("explain --choose={choices} mb1ic8ih9oc8kh3")).expect(0, "F(2x3, 3x3)");
    run("--choose=rows=0 --matmul 4x4:4x4").expect(1, "choice \"rows=0\"");
    assert_eq!(run("--choose=rows --matmul 4x4:4x4").underlined(), "rows");
}

#[test]
fn tuning_keeps_earlier_entries_and_everything_follows_them() {
    let (here, cpu, mut tuning) = (tempdir().unwrap(), Context::default().cpu().unwrap(), Tuning::default());
    let (gemm, choices): (_, Choices) = (Gemm::new(9, 4, 8).packed(), "product=outer rows=1".parse().unwrap());
    tuning.insert(gemm.clone().into(), &cpu, &choices, "by hand").unwrap();
    fs::write(here.path().join("t.json"), tuning.to_string()).unwrap();

    run_in(&here, "tune --out t.json --max-ms-per-prb=20 --matmul 8x8:8x8 --conv ic4ih6oc4kh3")
        .expect(0, "other plans timed");
    let after = Tuning::load(here.path().join("t.json")).unwrap();
    assert_eq!(after.get(&gemm.clone().into(), &cpu), tuning.get(&gemm.into(), &cpu));
    assert_eq!(fs::read_dir(&here).unwrap().count(), 1);

    run_in(&here, "explain --tuning=t.json 9x8:8x4").expect(0, ",rows=1,");
    run_in(&here, "--tuning=t.json --matmul 9x8:8x4").expect(0, "0:PASSED");
    // A host without a native back end can dump nothing.
    if run_in(&here, "dump --cpu host --out . 9x8:8x4").status == 0 {
        run_in(&here, "dump --cpu host --out . --tuning=t.json 9x8:8x4").expect(0, "kernels.json");
        assert!(String::from_utf8(read(&here, "kernels.json")).unwrap().contains(" rows=1 "));
    }
}

#[test]
fn a_damaged_tuning_file_is_named_and_left_alone() {
    let (here, whole) = (tempdir().unwrap(), Tuning::default().to_string());
    for (text, cause) in [
        (whole[..40].to_owned(), "is truncated"),
        (whole.replace("[]", "[1]"), "was edited"),
        (whole.replace("\"version\": 1", "\"version\": 9"), "newer release"),
    ] {
        fs::write(here.path().join("t.json"), &text).unwrap();
        for line in ["tune --out t.json 4x4:4x4", "dump --out a --tuning=t.json 4x4:4x4"] {
            run_in(&here, line).expect(1, cause).expect(1, "t.json");
        }
        assert_eq!((read(&here, "t.json"), fs::read_dir(&here).unwrap().count()), (text.into_bytes(), 1));
    }
}
