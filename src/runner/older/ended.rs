//! Taking over from an older runner that has ended.

use std::{fs, io, path::Path};

use anyhow::Result;
use nix::unistd::Pid;

use crate::{
    model::{AttemptId, Id, Incarnation},
    runner::{
        process::{
            Ledger, Marker,
            abandoned::{self, AbandonedAttempt},
        },
        results::Results,
    },
};

/// Kills the processes that the runner left, and moves its results into `results`.
pub fn take_over(folder: &Path, version: u32, results: &mut Results) -> Result<()> {
    if version == 1 {
        kill_abandoned_by_version_1(&folder.join("ledger"))?;
    } else if folder.exists() {
        let ledger = Ledger::open(folder, Incarnation::default())?;
        results.inherit(folder.into(), ledger.predecessors(), ledger.results());
    }
    results.inherit_file(folder, version)
}

/// Version 1's ledger is an array of C structs, with a pid of 0 in those that are free.
fn kill_abandoned_by_version_1(ledger: &Path) -> io::Result<()> {
    const ENTRY: usize = 48;
    let Ok(bytes) = fs::read(ledger) else { return Ok(()) };
    let this_boot = abandoned::this_boot()?;
    let parse = |entry: &[u8]| {
        let [pid, number] = [0, 40].map(|at| u32::from_ne_bytes(std::array::from_fn(|index| entry[at + index])));
        let [born, boot, incarnation, task] =
            [8, 16, 24, 32].map(|at| u64::from_ne_bytes(std::array::from_fn(|index| entry[at + index])));
        let marker = Marker { incarnation: Incarnation(incarnation), attempt: AttemptId::new(Id(task), number) };
        (pid != 0 && boot == this_boot).then_some(AbandonedAttempt { first: Pid::from_raw(pid as i32), born, marker })
    };
    abandoned::kill(&Vec::from_iter(bytes.chunks_exact(ENTRY).filter_map(parse)));
    _ = fs::remove_file(ledger);
    Ok(())
}
