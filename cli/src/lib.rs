//! Checks, times and explains kernelsmith's kernels from benchdnn command lines.
//!
//! This library is the `kernelsmith` program, which the fuzzer calls too. It has no stable interface.
//!
//! Its modules are floors, and each uses only those below it:
//!
//! | Floor | Holds |
//! |---|---|
//! | `commands` | `explain`, `dump`, `tune` and the others that benchdnn lacks |
//! | `session` | the walk through a command line |
//! | `output` | status lines, timing rows and the summary |
//! | `drivers` | each kind of problem, from its descriptor and options to an operation |
//! | `run` | what each mode does with an operation |
//! | `operation` | running, timing and checking one operation |
//! | `syntax` | the grammar of command lines and batch files |
//! | `base` | errors, limits and reading files |

mod base;
mod commands;
mod drivers;
mod operation;
mod output;
mod run;
mod session;
mod syntax;

use std::error::Error;
use std::process::ExitCode;

use kernelsmith::{Context, Threads};

use crate::base::stop::failure;
use crate::commands::Machine;
use crate::output::say;
use crate::session::Session;

const HELP: &str = include_str!("help.txt").trim_ascii_end();

/// Does what the program does with these arguments.
pub fn run(arguments: Vec<String>) -> ExitCode {
    if arguments.iter().any(|argument| matches!(&**argument, "--help" | "-h" | "help")) {
        say(HELP);
        return ExitCode::SUCCESS;
    }
    // Detecting the CPU and starting the pool belong to the process, and to no problem's time.
    if let Some(cause) = rayon::ThreadPoolBuilder::new().build_global().err().as_ref().and_then(Error::source) {
        return failure(format!("cannot start the threads, whose number RAYON_NUM_THREADS sets: {cause}"));
    }
    let host = match Context::default().cpu() {
        Ok(cpu) => Machine { cpu, threads: Threads::default().count() },
        Err(error) => return failure(error),
    };
    match arguments.split_first().map(|(command, rest)| (&**command, rest)) {
        None => {
            eprintln!("{HELP}");
            return ExitCode::FAILURE;
        }
        Some(("--version" | "-V", _)) => say(concat!("kernelsmith ", env!("CARGO_PKG_VERSION"))),
        Some(("info", [])) => commands::info::print(host),
        Some(("info", _)) => return failure("`info` takes no arguments"),
        Some(("explain", rest)) => return status(commands::explain::run(rest, host)),
        Some(("dump", rest)) => return status(commands::dump::run(rest, host)),
        Some(("tune", rest)) => return status(commands::tune::run(rest, host)),
        Some(("report", rest)) => return status(commands::report::run(rest, host)),
        Some(_) => return Session::new(arguments, None).run(),
    }
    ExitCode::SUCCESS
}

fn status(outcome: Result<(), ExitCode>) -> ExitCode {
    outcome.err().unwrap_or(ExitCode::SUCCESS)
}
