//! What the benchmarks share. They drive the built program as a user would.
//!
//! Each takes words that pick some of its groups, `--once` for a single round, and `--quick`, which only shows that it
//! still runs. `DULY_BINARY` names another build to measure.

#![allow(dead_code, reason = "no benchmark uses all of it")]

pub mod daemon;
pub mod load;
pub mod process;
pub mod samples;
pub mod table;

use std::{env, fs};

use tempfile::TempDir;

fn has(flag: &str) -> bool {
    env::args().any(|argument| argument == flag)
}

/// A number of tasks or bytes.
pub fn size(full: usize) -> usize {
    if has("--quick") { full.div_ceil(100) } else { full }
}

pub fn rounds(full: usize) -> usize {
    if has("--once") || has("--quick") { 1 } else { full }
}

/// Those that the arguments name, or all.
pub fn chosen<T>(groups: &'static [(&str, T)]) -> impl Iterator<Item = &'static (&'static str, T)> {
    let words: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names: Vec<_> = groups.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = words.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("there is no group {unknown:?}; there are {}", names.join(", "));
        std::process::exit(2);
    }
    groups.iter().filter(move |(name, _)| words.is_empty() || words.iter().any(|word| word == name))
}

/// Beside the build, since /tmp may be in memory, where a sync costs nothing.
pub fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn describe_machine() {
    let read = |path| fs::read_to_string(path).unwrap();
    let (cpus, kernel, load) = (read("/proc/cpuinfo"), read("/proc/sys/kernel/osrelease"), read("/proc/loadavg"));
    let model = cpus.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let (cores, load) = (std::thread::available_parallelism().unwrap(), load.split(' ').next().unwrap());
    println!("{cores} cores of {}, Linux {}, load {load}.", model.unwrap_or("an unnamed CPU"), kernel.trim());
    println!("Each figure is a median, ± half the distance between its quartiles.\n");
}
