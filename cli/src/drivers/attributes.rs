//! The `--attr-*` and `--ctx-*` options, which all drivers share.

use super::post_ops;
use crate::base::stop::{Result, Stop};
use crate::syntax::settings::Setting;
use crate::syntax::value;

pub const SETTINGS: &[Setting] = &[
    Setting::lacking("attr-scales", ""),
    Setting::lacking("attr-zero-points", ""),
    Setting::lacking("attr-precomputed-reductions", ""),
    Setting::new("attr-post-ops", "", |text| post_ops::parse(text, 0).map(drop)),
    // The next four permit something, or ask for what always holds.
    Setting::new("attr-scratchpad", "library", |text| value::keyword(text, &[("library", ()), ("user", ())])),
    Setting::new("attr-fpmath", "strict", check_math_mode),
    Setting::new("attr-deterministic", "false", |text| value::boolean(text).map(drop)),
    Setting::new("attr-acc-mode", "strict", check_accumulation_mode),
    Setting::lacking("attr-rounding-mode", ""),
    Setting::lacking("attr-dropout", ""),
    Setting::new("ctx-init", "auto", check_thread_context),
    Setting::new("ctx-exe", "auto", check_thread_context),
];

fn check_math_mode(text: &str) -> Result<()> {
    let (mode, for_integers) = text.split_once(':').unwrap_or((text, "false"));
    value::keyword(mode, &["strict", "bf16", "f16", "tf32", "any"].map(|mode| (mode, ())))?;
    value::boolean(for_integers).map(drop)
}

fn check_accumulation_mode(text: &str) -> Result<()> {
    let modes = [("strict", true), ("relaxed", true), ("any", true), ("f32", true), ("f16", false), ("s32", false)];
    let allows_f32 = value::keyword(text, &modes)?;
    if allows_f32 { Ok(()) } else { Err(Stop::Skipped(format!("--attr-acc-mode={text} is not supported, only f32"))) }
}

/// `THREADS[:CORE_TYPE[:THREADS_PER_CORE]]`
fn check_thread_context(text: &str) -> Result<()> {
    let numbers = text.split(':').filter(|field| !matches!(*field, "auto" | "")).map(value::count);
    match numbers.collect::<Result<Vec<_>>>()?[..] {
        [] => Ok(()),
        _ => {
            Err(Stop::Skipped("--ctx-init and --ctx-exe are not supported: RAYON_NUM_THREADS sets the threads".into()))
        }
    }
}
