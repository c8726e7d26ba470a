//! The source keeps to the layers that `docs/design.md` shows. These tests need no cluster.

use crate::support::project;
use regex::Regex;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Each may use those before it.
const LAYERS: &str =
    "model api state plan queue destination source ledger steps prepare maintenance reconcile forge web cli";
const STEPS: &str = "action context apply operation check lifecycle modules rollout growth health hooks prune request";
/// These do no I/O.
const PURE: &str = "model api state plan queue";

/// The code of each file at or below a path, without its tests.
fn code(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| code(&entry.unwrap().path())).collect();
    }
    let path = if path.exists() { path.into() } else { path.with_extension("rs") };
    let text = std::fs::read_to_string(&path).unwrap();
    let own = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_string();
    Vec::from_iter((!path.ends_with("tests.rs")).then_some((path, own)))
}

fn uses_of_later(folder: &str, prefix: &str, order: &str) -> Vec<String> {
    let (order, mut found) = (order.split(' ').collect::<Vec<_>>(), Vec::new());
    for (place, part) in order.iter().enumerate().take(order.len() - 1) {
        let later = order[place + 1..].join("|");
        let import = Regex::new(&format!(r"{prefix}(\{{([^;]*[\s,])?)?({later})\b")).unwrap();
        for (path, text) in code(&project(folder).join(part)) {
            found.extend(import.find_iter(&text).map(|it| format!("{}: {}", path.display(), it.as_str())));
        }
    }
    found
}

#[test]
fn a_folder_uses_only_those_before_it() {
    assert_eq!(uses_of_later("src", "crate::", LAYERS), [""; 0]);
    assert_eq!(uses_of_later("src/steps", "(crate::steps|super)::", STEPS), [""; 0]);
    assert!(!uses_of_later("src", "crate::", "queue state").is_empty(), "the search finds nothing at all");
}

/// The files of a folder that are in a circle of imports, or that use one.
fn entangled(folder: &Path) -> Vec<PathBuf> {
    let is_part = |path: &PathBuf| path.parent() == Some(folder) && !path.ends_with("mod.rs");
    let mut files: Vec<_> = code(folder).into_iter().filter(|(path, _)| is_part(path)).collect();
    loop {
        let names: Vec<_> = files.iter().map(|(path, _)| path.file_stem().unwrap().to_str().unwrap()).collect();
        let import = Regex::new(&format!(r"super::(\{{([^;]*[\s,])?)?({})\b", names.join("|"))).unwrap();
        if files.extract_if(.., |(_, text)| !import.is_match(text)).count() == 0 {
            return files.into_iter().map(|(path, _)| path).collect();
        }
    }
}

#[test]
fn no_files_import_each_other() {
    let folders: BTreeSet<_> =
        code(&project("src")).into_iter().map(|(path, _)| path.parent().unwrap().to_owned()).collect();
    assert_eq!(folders.iter().flat_map(|folder| entangled(folder)).collect::<Vec<_>>(), [] as [PathBuf; 0]);
}

#[test]
fn each_folder_has_its_layer() {
    for (path, layers) in [("src", LAYERS), ("src/steps", STEPS)] {
        let folders = project(path).read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|it| it.is_dir());
        for name in folders.map(|path| path.file_name().unwrap().to_str().unwrap().to_string()) {
            assert!(layers.split(' ').chain(["simulation"]).any(|layer| layer == name), "{path}/{name}");
        }
    }
}

#[test]
fn the_pure_layers_do_no_input_or_output() {
    let effect = Regex::new(r"\.await\b|\btokio::|std::(fs|net|process|env)\b").unwrap();
    let moves = code(&project("src/steps")).into_iter().filter(|(path, _)| path.ends_with("next.rs"));
    for (path, text) in PURE.split(' ').flat_map(|layer| code(&project("src").join(layer))).chain(moves) {
        assert_eq!(effect.find(&text).map(|it| it.as_str()), None, "{}", path.display());
    }
}
