//! This process's place in a shell pipeline.

use std::{
    fs, io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{ffi::OsStrExt, fs::FileTypeExt},
    },
    path::{Path, PathBuf},
};

use itertools::Itertools;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::model::{Digest, Pipes};

/// The pipes that this process reads and writes itself, if it has any.
pub fn own_pipes() -> Option<Pipes> {
    let pipes = |descriptors: &[u8]| -> Vec<_> {
        descriptors.iter().filter_map(|descriptor| pipe(Path::new("/proc/self"), *descriptor)).dedup().collect()
    };
    Some(Pipes { inputs: pipes(&[0]), outputs: pipes(&[1, 2]), ..Pipes::default() })
        .filter(|pipes| *pipes != Pipes::default())
}

/// Follows the input upstream through other programs, such as the `grep` in `duly run a | grep x | duly run b`.
pub fn trace_inputs(inputs: &mut Vec<u64>) {
    if inputs.is_empty() {
        return;
    }
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    let writers = processes.filter_map(|process| Some((name(&process, 1)?, process))).into_group_map();
    let mut next = 0;
    while let Some(known) = inputs.get(next) {
        for upstream in writers.get(known).into_iter().flatten().filter_map(|process| pipe(process, 0)) {
            if !inputs.contains(&upstream) && inputs.len() < Pipes::MOST {
                inputs.push(upstream);
            }
        }
        next += 1;
    }
}

pub fn is_input_empty() -> bool {
    would_block(io::stdin().as_fd(), PollFlags::POLLIN)
}

pub fn is_output_full() -> bool {
    would_block(io::stdout().as_fd(), PollFlags::POLLOUT) || would_block(io::stderr().as_fd(), PollFlags::POLLOUT)
}

fn would_block(descriptor: BorrowedFd, event: PollFlags) -> bool {
    poll(&mut [PollFd::new(descriptor, event)], PollTimeout::ZERO) == Ok(0)
}

fn pipe(process: &Path, descriptor: u8) -> Option<u64> {
    fs::metadata(link(process, descriptor)).ok().filter(|file| file.file_type().is_fifo())?;
    name(process, descriptor)
}

/// A hash of what a descriptor refers to, such as `pipe:[4711]`. Reading the link touches no file system that may hang.
fn name(process: &Path, descriptor: u8) -> Option<u64> {
    fs::read_link(link(process, descriptor)).ok().map(|target| Digest::of_bytes(target.as_os_str().as_bytes()).short())
}

fn link(process: &Path, descriptor: u8) -> PathBuf {
    process.join(format!("fd/{descriptor}"))
}
