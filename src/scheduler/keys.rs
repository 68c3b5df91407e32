//! Idempotency keys: each is good while its task is kept, and for a day at least.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{CHUNK, lifecycle::Lifecycle, tasks::Tasks};
use crate::model::{Change, Digest, Id, Key, Now, Span, Time};

const SHORTEST_LIFE: Span = Span::DAY;

#[derive(Default)]
pub struct Keys {
    keys: FxHashMap<Digest, Key>,
    /// When to look at each next.
    checks: BTreeSet<(Time, Digest)>,
}

impl Keys {
    pub fn insert(&mut self, key: Key) {
        if self.keys.insert(key.digest, key).is_none() {
            self.checks.insert((key.created + SHORTEST_LIFE, key.digest));
        }
    }

    pub fn get(&self, digest: Digest, tasks: &Tasks, now: Now) -> Option<Key> {
        let is_kept = |id| tasks.get(id).is_some() || tasks.jobs.contains_key(&id);
        self.keys.get(&digest).copied().filter(|key| is_kept(key.id) || now.steady < key.created + SHORTEST_LIFE)
    }

    /// Drops the keys of jobs that were never published.
    pub fn revoke(&mut self, jobs: &[Id], life: &mut Lifecycle) {
        let revoked: BTreeSet<_> = self.keys.extract_if(|_, key| jobs.contains(&key.id)).map(|(key, _)| key).collect();
        life.out.changes.extend(revoked.into_iter().map(Change::RemoveKey));
    }

    pub fn next_due(&self) -> Option<Time> {
        // A little late, so that keys expire in batches.
        self.checks.first().map(|(time, _)| *time + Span::MINUTE)
    }

    pub fn expire(&mut self, life: &mut Lifecycle, now: Now) {
        for _ in 0..CHUNK {
            let Some(&(_, digest)) = self.checks.first().filter(|(time, _)| *time <= now.steady) else { break };
            self.checks.pop_first();
            if self.get(digest, &life.tasks, now).is_some() {
                self.checks.insert((now.steady + SHORTEST_LIFE, digest));
            } else if self.keys.remove(&digest).is_some() {
                life.out.change(Change::RemoveKey(digest));
            }
        }
    }
}
