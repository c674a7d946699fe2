//! Cuts each Rust snippet out of `docs`, into a file that `tests/snippets.rs` can include.
//!
//! The second snippet of `ahead-of-time.md` is called `ahead_of_time_2`. One that the tests do not name gets a test of
//! its own, so it must declare all its variables.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TextMergeStream};

const PAGES: &str = "../docs";
const TESTS: &str = "tests/snippets.rs";

fn rust_snippets(page: &str) -> Vec<String> {
    let events: Vec<Event> = TextMergeStream::new(Parser::new(page)).collect();
    let snippet = |pair: &[Event]| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), Event::Text(code)] => {
            (language.starts_with("rust") || &**language == "rs").then(|| code.to_string())
        }
        _ => None,
    };
    events.windows(2).filter_map(snippet).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PAGES}");
    println!("cargo::rerun-if-changed={TESTS}");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // One snippet is a build script, and reads these.
    println!("cargo::rustc-env=TARGET=aarch64-unknown-linux-gnu");
    println!("cargo::rustc-env=OUT_DIR={}", out.display());

    // A snippet that has left the manual must not linger for its test to find.
    let snippets = out.join("snippets");
    if snippets.exists() {
        fs::remove_dir_all(&snippets)?;
    }
    fs::create_dir(&snippets)?;

    let tests = fs::read_to_string(TESTS)?;
    let mut other_tests = String::new();
    for entry in fs::read_dir(PAGES)? {
        let path = entry?.path();
        let Some(page) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".md")) else { continue };
        for (number, code) in (1..).zip(rust_snippets(&fs::read_to_string(&path)?)) {
            let name = format!("{}_{number}", page.replace('-', "_"));
            fs::write(snippets.join(format!("{name}.rs")), format!("{{\n{code}}}\n"))?;
            let inclusion = format!("snippet!({name});");
            if !tests.contains(&inclusion) {
                other_tests += &format!("#[test]\nfn {name}() -> Outcome {{\n    {inclusion}\n    Ok(())\n}}\n");
            }
        }
    }
    Ok(fs::write(out.join("other_tests.rs"), other_tests)?)
}
