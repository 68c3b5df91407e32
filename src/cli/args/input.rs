//! Reading a file that a command names, or standard input for `-`.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::{
    cli::render::output::note,
    model::{MAX_REQUEST, printable},
};

/// How messages call it.
pub fn name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { printable(&path.to_string_lossy()).into() }
}

pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    if path == "-" {
        if io::stdin().is_terminal() {
            note!("duly: reading what you type; end it with Ctrl-D");
        }
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("cannot read {}", name(path)))?))
}

/// All of it, unless that is more than a request can hold.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = open(path)?.take(MAX_REQUEST.0 + 1).read_to_end(&mut bytes);
    read.with_context(|| format!("cannot read {}", name(path)))?;
    ensure!(bytes.len() as u64 <= MAX_REQUEST.0, "{} is over the limit of {MAX_REQUEST}", name(path));
    Ok(bytes)
}
