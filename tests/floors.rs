//! Checks that the folders are floors: a module names only what is on its own floor or below, and by its real path.

use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use walkdir::WalkDir;

/// From the bottom. A module is on the floor with the longest name that its path starts with.
const LIBRARY: &[&str] = &[
    "problem",
    "runtime",
    "plan::cost",
    "plan::choices",
    "plan::cache",
    "plan::program",
    "plan",
    "operations::ordinary",
    "operations::views",
    "operations::gemm",
    "operations::conv",
    "operations::attention",
    "operations::training",
    "operations",
    "stored",
    "graph",
];

const PROGRAM: &[&str] = &["base", "syntax", "operation", "run", "drivers", "output", "session", "commands"];

type ModulePath = Vec<String>;

fn floor_of(floors: &[&str], path: &[String]) -> Option<usize> {
    let path = path.join("::") + "::";
    (0..floors.len())
        .filter(|&floor| path.starts_with(&format!("{}::", floors[floor])))
        .max_by_key(|&floor| floors[floor].len())
}

fn is_punctuation(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

/// Follows the path at the start of `tokens` from `base`, into each branch if it ends in braces.
fn resolve(mut base: ModulePath, tokens: &[TokenTree], found: &mut Vec<ModulePath>) {
    match tokens.first() {
        Some(TokenTree::Group(branches)) if branches.delimiter() == Delimiter::Brace => {
            let branches: Vec<TokenTree> = branches.stream().into_iter().collect();
            let branches = branches.split(|token| is_punctuation(token, ',')).filter(|branch| !branch.is_empty());
            return branches.for_each(|branch| resolve(base.clone(), branch, found));
        }
        Some(TokenTree::Ident(name)) if name == "crate" => base.clear(),
        Some(TokenTree::Ident(name)) if name == "super" => drop(base.pop()),
        Some(TokenTree::Ident(name)) => base.push(name.to_string()),
        _ => {}
    }
    match tokens {
        [_, colon, _, rest @ ..] if is_punctuation(colon, ':') => resolve(base, rest, found),
        _ => found.push(base),
    }
}

/// Every path that starts with `crate` or `super`, in macros too.
fn paths(module: &[String], code: TokenStream, found: &mut Vec<ModulePath>) {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    for (index, token) in tokens.iter().enumerate() {
        match (&tokens[..index], token) {
            ([.., TokenTree::Ident(keyword), name], TokenTree::Group(body)) if keyword == "mod" => {
                paths(&[module, &[name.to_string()]].concat(), body.stream(), found);
            }
            // A visibility imports nothing.
            ([.., TokenTree::Ident(keyword)], TokenTree::Group(_)) if keyword == "pub" => {}
            (_, TokenTree::Group(group)) => paths(module, group.stream(), found),
            ([.., TokenTree::Ident(earlier), _, _], TokenTree::Ident(_)) if earlier == "super" => {}
            (_, TokenTree::Ident(name)) if name == "crate" || name == "super" => {
                resolve(module.to_vec(), &tokens[index..], found);
            }
            _ => {}
        }
    }
}

/// What is wrong with the imports of one module.
fn faults(floors: &[&str], module: &[String], code: &str) -> Vec<String> {
    let name = module.join("::");
    let Some(own_floor) = floor_of(floors, module) else { return vec![format!("{name} is on no floor")] };
    let mut imported = Vec::new();
    paths(module, code.parse().unwrap(), &mut imported);
    let fault = |path: &ModulePath| match floor_of(floors, path) {
        None => Some(format!("{name} imports {} through the root", path.join("::"))),
        Some(floor) if floor > own_floor => Some(format!("{name} imports {} from above", path.join("::"))),
        Some(_) => None,
    };
    imported.iter().filter_map(fault).collect()
}

fn check(directory: &str, floors: &[&str]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(directory);
    let mut all_faults = Vec::new();
    for entry in WalkDir::new(&root) {
        let file = entry.unwrap().into_path();
        let stem = file.strip_prefix(&root).unwrap().with_extension("");
        let is_root = stem == Path::new("lib") || stem == Path::new("main");
        if file.extension().is_some_and(|extension| extension == "rs") && !is_root {
            let module: ModulePath =
                stem.iter().map(|name| name.to_str().unwrap().to_owned()).filter(|name| name != "mod").collect();
            all_faults.extend(faults(floors, &module, &fs::read_to_string(file).unwrap()));
        }
    }
    assert!(all_faults.is_empty(), "in {directory}:\n{}", all_faults.join("\n"));
}

#[test]
fn no_import_of_the_library_runs_upward() {
    check("src", LIBRARY);
}

#[test]
fn no_import_of_the_program_runs_upward() {
    check("cli/src", PROGRAM);
}

#[test]
fn each_way_to_import_from_above_is_found() {
    let module = ["plan", "cost"].map(String::from);
    let count = |code| faults(LIBRARY, &module, code).len();
    assert_eq!(count("use crate::{problem::Tensor, runtime::{Threads, heap}}; pub(in crate::plan) struct S;"), 0);
    assert_eq!(count("mod tests { use super::*; } // crate::graph"), 0);
    for code in [
        "use crate::Tensor;",
        "use crate::{problem::Tensor, graph::Graph};",
        "use super::Context;",
        "use super::super::stored::Problem;",
        "mod tests { use super::super::choices::Chooser; }",
        "macro_rules! m { () => { $crate::operations::gemm::Gemm::new() } }",
    ] {
        assert_eq!(count(code), 1, "{code}");
    }
}
