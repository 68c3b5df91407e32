//! The layers import what the table in `docs/architecture.md` says, and the scheduler stays pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// All the code below a path, without comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).map(|entry| code(&entry)).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

/// The first names of the paths that follow `crate::`.
fn imports(code: &str) -> BTreeSet<&str> {
    let mut found = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let (mut depth, mut starts) = (0, vec![0]);
        for (offset, character) in path.char_indices().take_while(|_| path.starts_with('{')) {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (character, depth) {
                (_, 0) => break,
                ('{' | ',', 1) => starts.push(offset + 1),
                _ => {}
            }
        }
        let name = |start: usize| path[start..].trim_start().split(|c: char| !c.is_alphanumeric()).next();
        found.extend(starts.into_iter().filter_map(name).filter(|name| !name.is_empty()));
    }
    found
}

#[test]
fn each_layer_imports_only_what_the_architecture_page_allows() {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page.split("## Layers").nth(1).unwrap().split("\n## ").next().unwrap();
    let rows = table.lines().filter(|line| line.starts_with("| `")).map(|line| Vec::from_iter(line.split('|')));
    let quoted = |cell: &str| BTreeSet::from_iter(cell.split('`').skip(1).step_by(2).map(String::from));
    let allowed: BTreeMap<_, _> = rows.map(|cells| (cells[1].trim().trim_matches('`'), quoted(cells[3]))).collect();

    for folder in entries(&root().join("src")).filter(|path| path.is_dir()) {
        let (layer, code) = (folder.file_name().unwrap().to_str().unwrap(), code(&folder));
        let allowed = allowed.get(layer).unwrap_or_else(|| panic!("the page does not list {layer}"));
        let forbidden = imports(&code).into_iter().filter(|name| *name != layer && !allowed.contains(*name));
        assert_eq!(Vec::from_iter(forbidden), [""; 0], "imported by {layer}");
    }
}

#[test]
fn imports_are_found_in_nested_lists() {
    let code = "use crate::{\n a::{B, c},\n d,\n};\nfn f() { crate::e::g(1, h) }";
    assert_eq!(imports(code), BTreeSet::from(["a", "d", "e"]));
}

#[test]
fn the_scheduler_reads_no_clock_and_does_no_io() {
    let code = code(&root().join("src/scheduler"));
    for impure in ["::now()", "std::fs", "std::io", "std::env", "tokio", "log::"] {
        assert!(!code.contains(impure), "the scheduler uses {impure}");
    }
}
