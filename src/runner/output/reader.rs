//! Sending logs to their readers, a block at a time and only as fast as each reads.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Logs, layout::Extent, modified};
use crate::{
    model::{AttemptId, WallTime},
    protocol::stream::{self, Tag},
    runner::{link::Link, poll::Ready},
};

/// By the key of their connection.
pub struct Readers {
    logs: Logs,
    all: FxHashMap<u64, Reader>,
    by_attempt: BTreeSet<(AttemptId, u64)>,
}

impl Readers {
    pub fn new(logs: &Logs) -> Self {
        Self { logs: logs.clone(), all: FxHashMap::default(), by_attempt: BTreeSet::new() }
    }

    pub fn insert(&mut self, key: u64, reader: Reader) {
        self.by_attempt.insert((reader.attempt, key));
        self.all.insert(key, reader);
    }

    pub fn remove(&mut self, key: u64) {
        if let Some(reader) = self.all.remove(&key) {
            self.by_attempt.remove(&(reader.attempt, key));
        }
    }

    pub fn pump(&mut self, key: u64, running: &FxHashSet<AttemptId>, scratch: &mut [u8]) {
        let Some(reader) = self.all.get_mut(&key) else { return };
        if !reader.pump(&self.logs, running.contains(&reader.attempt), scratch).unwrap_or(false) {
            self.remove(key);
        }
    }

    pub fn pump_all(&mut self, attempt: AttemptId, running: &FxHashSet<AttemptId>, scratch: &mut [u8]) {
        let keys = Vec::from_iter(self.by_attempt.range((attempt, 0)..=(attempt, u64::MAX)).map(|(_, key)| *key));
        keys.into_iter().for_each(|key| self.pump(key, running, scratch));
    }
}

pub struct Reader {
    attempt: AttemptId,
    link: Link,
    follow: bool,
    written: Option<(WallTime, WallTime)>,
    /// Where to stop: the log as it was when asked for or, when following, when the attempt ended.
    last: Option<Extent>,
    position: u64,
    /// Bytes of output that it has been sent or told of.
    seen: u64,
    done: bool,
}

impl Reader {
    pub fn new(link: Link, attempt: AttemptId, follow: bool, written: Option<(WallTime, WallTime)>) -> Self {
        Self { attempt, link, follow, written, last: None, position: 0, seen: 0, done: false }
    }

    /// Sends a little more, and says whether there is more to come. The file is not kept open, so that a stuck
    /// reader pins neither a descriptor nor a removed log.
    fn pump(&mut self, logs: &Logs, running: bool, scratch: &mut [u8]) -> io::Result<bool> {
        let mut behind = true;
        if self.link.unsent() == 0 && !self.done {
            let file = match File::open(logs.path(self.attempt)) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                file => Some(file?),
            };
            let file = file
                .filter(|file| self.written.is_none_or(|(from, to)| (from..=to).contains(&modified(file.metadata()))));
            let extent = file.as_ref().and_then(|file| Extent::read(file).ok()).unwrap_or_default();
            if !(self.follow && running) {
                self.last.get_or_insert(extent);
            }
            let end = self.last.unwrap_or(extent).end.min(extent.end);
            if let Some(file) = file.filter(|_| self.position < end) {
                self.send_block(&file, extent, end, scratch)?;
            }
            behind = self.position < end;
            if let Some(last) = self.last.filter(|_| !behind) {
                self.skip_to(last.output);
                stream::push(Tag::End, &self.attempt.number.to_le_bytes(), &mut self.link.outbox);
                self.done = true;
            }
        }
        self.link.flush(if behind { Ready::EPOLLOUT } else { Ready::EPOLLHUP })?;
        Ok(!self.done || self.link.unsent() > 0)
    }

    fn send_block(&mut self, file: &File, extent: Extent, end: u64, scratch: &mut [u8]) -> io::Result<()> {
        let start = extent.still_held(extent.next_frame(self.position));
        let wanted = extent.room(start).min(end.saturating_sub(start));
        let length = file.read_at(&mut scratch[..wanted as usize], extent.offset(start))?;
        let mut at = start;
        // What does not parse was torn by a power cut. The next mark reports it as a gap.
        while extent.next_frame(at) == at
            && let Some((tag, payload)) = stream::split(&scratch[(at - start) as usize..length])
        {
            match (tag, payload.try_into()) {
                (Tag::Gap, Ok(count)) => self.skip_to(u64::from_le_bytes(count)),
                (Tag::Stdout | Tag::Stderr, _) => self.send(tag, payload),
                _ => break,
            }
            at += (stream::HEADER + payload.len()) as u64;
        }
        self.position = start + wanted;
        Ok(())
    }

    fn send(&mut self, tag: Tag, payload: &[u8]) {
        self.seen += payload.len() as u64;
        stream::push(tag, payload, &mut self.link.outbox);
    }

    fn skip_to(&mut self, count: u64) {
        if count > self.seen {
            stream::push(Tag::Gap, &(count - self.seen).to_le_bytes(), &mut self.link.outbox);
            self.seen = count;
        }
    }
}
