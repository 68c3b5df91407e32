//! Every attempt that has started and whose result no daemon has committed.
//!
//! The ledger survives the runner's death, though not the machine's. From it, the next runner knows which processes to
//! kill, which results to report, and that all other attempts never started.
//!
//! An attempt's first process writes the entry itself, and holds the runner's lock until it has. So whenever a runner
//! dies, the next one finds an entry for exactly those attempts that had a process.

use std::{io, os::fd::RawFd, path::Path};

use nix::{errno::Errno, unistd::Pid};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Marker,
    abandoned::{self, AbandonedAttempt},
    ledger_file::{BLOCK, LedgerFile},
    procfs,
};
use crate::{
    model::{AttemptId, End, Incarnation, Outcome, WallTime},
    protocol::runner::{Finished, decode, encode},
    runner::notification::is_notification,
};

/// As many as fit in the header's block.
const INCARNATIONS_KEPT: usize = 48;
/// An entry's block starts with the pid of the attempt's first process, which is 0 in a free block.
const PID: usize = size_of::<i32>();

/// The first block.
#[derive(Serialize, Deserialize)]
struct Header {
    boot: u64,
    /// The runners that have kept this ledger.
    incarnations: Vec<Incarnation>,
}

#[derive(Clone, Serialize, Deserialize)]
struct LedgerEntry {
    #[serde(skip)]
    pid: i32,
    attempt: AttemptId,
    incarnation: Incarnation,
    /// Clock ticks since the boot, just before the process started.
    born: u64,
    started_at: WallTime,
    end: Option<End>,
}

impl LedgerEntry {
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.pid.to_le_bytes().to_vec();
        encode(self, &mut bytes);
        if bytes.len() <= BLOCK {
            return bytes;
        }
        let mut shorter = self.clone();
        let message = shorter.end.as_mut().and_then(|end| end.message.as_mut());
        let message = message.filter(|message| !message.is_empty()).expect("only a message can be long");
        message.truncate(message.floor_char_boundary(message.len() / 2));
        shorter.to_bytes()
    }

    fn parse(block: &[u8]) -> Option<Self> {
        let (pid, rest) = block.split_first_chunk::<PID>()?;
        Some(Self { pid: i32::from_le_bytes(*pid), ..decode(rest).ok()??.0 })
    }

    fn abandoned(&self) -> Option<AbandonedAttempt> {
        let marker = Marker { incarnation: self.incarnation, attempt: self.attempt };
        self.end.is_none().then_some(AbandonedAttempt { first: Pid::from_raw(self.pid), born: self.born, marker })
    }
}

/// What a new process is to write, and where, once it has put its pid at the start.
pub struct PendingEntry {
    pub(super) file: RawFd,
    pub(super) offset: u64,
    pub(super) bytes: Vec<u8>,
}

pub struct Ledger {
    file: LedgerFile,
    header: Header,
    /// Each with the offset of its block.
    entries: FxHashMap<AttemptId, (u64, LedgerEntry)>,
    free: Vec<u64>,
}

impl Ledger {
    /// First kills what the last runner left.
    pub fn open(state: &Path, incarnation: Incarnation) -> io::Result<Self> {
        let header = Header { boot: abandoned::this_boot()?, incarnations: Vec::new() };
        let mut ledger =
            Self { file: LedgerFile::new(state)?, header, entries: FxHashMap::default(), free: Vec::new() };
        ledger.load();
        abandoned::kill(&Vec::from_iter(ledger.entries.values().filter_map(|(_, entry)| entry.abandoned())));
        for (_, entry) in ledger.entries.values_mut() {
            entry.end.get_or_insert_with(|| End::bare(WallTime::now(), Outcome::Lost));
        }
        let notifications = ledger.entries.extract_if(|attempt, _| is_notification(*attempt));
        ledger.free.extend(notifications.map(|(_, (offset, _))| offset));
        let incarnations = &mut ledger.header.incarnations;
        incarnations.push(incarnation);
        incarnations.drain(..incarnations.len().saturating_sub(INCARNATIONS_KEPT));
        ledger.rewrite();
        Ok(ledger)
    }

    fn load(&mut self) {
        let of_this_boot = |bytes: Vec<u8>| {
            let (header, _) = decode::<Header>(&bytes).ok()??;
            (header.boot == self.header.boot).then_some((header, bytes))
        };
        let Some((header, bytes)) = self.file.copies().find_map(of_this_boot) else { return };
        self.header = header;
        for (offset, block) in (0..).step_by(BLOCK).zip(bytes.chunks(BLOCK)).skip(1) {
            if block.starts_with(&[0; PID]) {
                self.free.push(offset);
            } else if let Some(entry) = LedgerEntry::parse(block) {
                let duplicate = self.entries.insert(entry.attempt, (offset, entry));
                self.free.extend(duplicate.map(|(offset, _)| offset));
            } else {
                log::warn!("the record of started tasks is damaged; tasks that may have started are reported as lost");
                self.header.incarnations.clear();
                self.free.push(offset);
            }
        }
    }

    /// The earlier runners that started no attempt but those in `results`, and those that a daemon has committed.
    pub fn predecessors(&self) -> &[Incarnation] {
        self.header.incarnations.split_last().map_or(&[], |(_, earlier)| earlier)
    }

    pub fn results(&self) -> impl Iterator<Item = Finished> {
        self.entries.values().filter_map(|(_, entry)| {
            Some(Finished { attempt: entry.attempt, started_at: entry.started_at, end: entry.end.clone()? })
        })
    }

    /// Records an attempt whose first process `spawn` starts.
    pub fn start(&mut self, marker: Marker, spawn: impl FnOnce(PendingEntry) -> io::Result<Pid>) -> io::Result<Pid> {
        if self.file.descriptor().is_none() {
            self.rewrite();
        }
        let file = self.file.descriptor().ok_or(Errno::EAGAIN)?;
        let offset = self.free.last().copied().unwrap_or(self.length() as u64);
        let Marker { incarnation, attempt } = marker;
        let (born, started_at) = (procfs::ticks_since_boot(), WallTime::now());
        let entry = LedgerEntry { pid: 0, attempt, incarnation, born, started_at, end: None };
        let pid = spawn(PendingEntry { file, offset, bytes: entry.to_bytes() })?;
        self.free.pop();
        self.entries.insert(attempt, (offset, LedgerEntry { pid: pid.as_raw(), ..entry }));
        Ok(pid)
    }

    /// In clock ticks since the boot. No process of the attempt is older.
    pub fn born(&self, attempt: AttemptId) -> u64 {
        self.entries.get(&attempt).map_or(0, |(_, entry)| entry.born)
    }

    pub fn finish(&mut self, result: &Finished) {
        if let Some((offset, entry)) = self.entries.get_mut(&result.attempt) {
            entry.end = Some(result.end.clone());
            if self.file.write(*offset, &entry.to_bytes()).is_err() {
                self.rewrite();
            }
        }
    }

    pub fn forget(&mut self, attempt: AttemptId) {
        if let Some((offset, _)) = self.entries.remove(&attempt) {
            self.free.push(offset);
            if self.file.write(offset, &[0; PID]).is_err() {
                self.rewrite();
            }
        }
    }

    /// Writes the whole ledger, wherever there is room for it.
    pub fn rewrite(&mut self) {
        let mut blocks = Vec::new();
        encode(&self.header, &mut blocks);
        blocks.resize(self.length(), 0);
        for (offset, entry) in self.entries.values() {
            let bytes = entry.to_bytes();
            blocks[*offset as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        self.file.replace(&blocks);
    }

    fn length(&self) -> usize {
        (1 + self.entries.len() + self.free.len()) * BLOCK
    }
}
