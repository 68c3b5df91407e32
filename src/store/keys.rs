//! Where each record is. No key of a record starts with that of another, and numbers sort by value.

use crate::model::{AttemptId, Digest, Id, Owner};

pub type Key = Vec<u8>;

pub const BATCHES: u8 = b'a';
pub const BLOB: u8 = b'b';
/// Only in format 1.
pub const CLEARANCE: u8 = b'c';
pub const DRAINED: u8 = b'd';
pub const EVENT: u8 = b'e';
pub const LAST_ID: u8 = b'i';
pub const JOB: u8 = b'j';
pub const KEY: u8 = b'k';
pub const RUN_STATS: u8 = b'l';
pub const LEADER_TERM: u8 = b'm';
pub const NOTIFIED: u8 = b'n';
pub const BULK_OPERATION: u8 = b'o';
pub const SEQUENCE: u8 = b'q';
pub const REFERENCES: u8 = b'r';
pub const SCHEDULE: u8 = b's';
pub const TASK: u8 = b't';
pub const CLOCK: u8 = b'w';

/// A task, a schedule and a bulk operation are each a group of adjacent records: what it is, and how far it has got.
const DEFINITION: u8 = 0;
pub const STATUS: u8 = 1;
pub const ATTEMPT: u8 = 2;

pub fn numbered(table: u8, number: u64) -> Key {
    let mut key = Vec::with_capacity(16);
    key.push(table);
    key.extend(number.to_be_bytes());
    key
}

pub fn number(key: &[u8]) -> u64 {
    key[1..].first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

pub fn digested(table: u8, digest: Digest) -> Key {
    [&[table], &digest.0[..]].concat()
}

pub fn digest(key: &[u8]) -> Digest {
    Digest(key[1..].first_chunk().copied().unwrap_or_default())
}

pub fn task(id: Id) -> Key {
    numbered(TASK, id.0)
}

pub fn schedule(owner: &Owner, name: &str) -> Key {
    digested(SCHEDULE, Digest::of(&(owner, name)))
}

pub fn definition(mut group: Key) -> Key {
    group.push(DEFINITION);
    group
}

pub fn status(mut group: Key) -> Key {
    group.push(STATUS);
    group
}

pub fn attempt(id: AttemptId) -> Key {
    let mut key = task(id.task);
    key.push(ATTEMPT);
    key.extend(id.number.to_be_bytes());
    key
}

/// Which of its group's records this is, unless it is the definition.
pub fn member(key: &[u8]) -> Option<u8> {
    let group = match key[0] {
        TASK | BULK_OPERATION => 1 + size_of::<u64>(),
        SCHEDULE => 1 + size_of::<Digest>(),
        _ => return None,
    };
    key.get(group).copied().filter(|member| *member != DEFINITION)
}
