//! Man pages and shell completions, generated from the argument definitions.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};
use clap_complete::Shell;

pub fn completions(shell: Shell, mut command: clap::Command) -> Result<()> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "duly", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn pages(folder: &Path, command: clap::Command) -> Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(command, folder))
        .with_context(|| format!("cannot write man pages in {}", folder.display()))
}
