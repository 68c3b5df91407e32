//! Idempotency keys: each is good while its task is kept, and for a day at least.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::{
    model::{Change, Digest, Duration, Id, Key, Now, SteadyTime, Successor},
    scheduler::{
        CHUNK,
        state::{Lifecycle, tasks::Tasks},
    },
};

const SHORTEST_LIFE: Duration = Duration::DAY;

/// There may be millions, so they have no timers: a sweep through them all drops those that are no longer good.
#[derive(Default)]
pub struct Keys {
    keys: IndexSet<ByDigest, FxBuildHasher>,
    /// When a key is next worth a look.
    due: Option<SteadyTime>,
    /// How many the sweep that is under way has yet to reach. It goes from the last to the first.
    unswept: usize,
    /// By how much keys may seem older than they are.
    pub age_error: Duration,
}

impl Keys {
    pub fn insert(&mut self, key: Key) {
        self.look_again(key.created + SHORTEST_LIFE);
        self.keys.replace(ByDigest(key));
    }

    pub fn get(&self, digest: Digest, tasks: &Tasks, now: Now) -> Option<Key> {
        self.keys.get(&digest).map(|ByDigest(key)| *key).filter(|key| self.good_until(key, tasks, now).is_some())
    }

    /// Drops the keys of jobs that were never published.
    pub fn revoke(&mut self, jobs: &[Id], lifecycle: &mut Lifecycle) {
        let revoked = self.keys.extract_if(.., |ByDigest(key)| jobs.contains(&key.id));
        lifecycle.out.changes.extend(revoked.map(|ByDigest(key)| Change::RemoveKey(key.digest)));
    }

    /// Makes the keys of a job that was replaced stand for the new one.
    pub fn hand_over(&mut self, old: Id, Successor { id, fingerprint }: Successor, lifecycle: &mut Lifecycle) {
        let size = lifecycle.tasks.jobs.get(&id).map(|entry| entry.job.size);
        for ByDigest(key) in Vec::from_iter(self.keys.iter().filter(|ByDigest(key)| key.id == old).copied()) {
            let key = Key { id, fingerprint, size, ..key };
            self.insert(key);
            lifecycle.out.change(Change::Key(key));
        }
    }

    pub fn next_due(&self) -> Option<SteadyTime> {
        // Late, so that sweeps are few.
        if self.unswept > 0 { Some(SteadyTime::MIN) } else { self.due.map(|due| due + Duration::HOUR) }
    }

    pub fn expire(&mut self, lifecycle: &mut Lifecycle, now: Now) {
        if self.unswept == 0 && self.next_due().is_some_and(|due| due <= now.steady) {
            (self.unswept, self.due) = (self.keys.len(), None);
        }
        for _ in 0..self.unswept.min(CHUNK) {
            self.unswept -= 1;
            let ByDigest(key) = self.keys[self.unswept];
            match self.good_until(&key, &lifecycle.tasks, now) {
                Some(time) => self.look_again(time),
                None => {
                    self.keys.swap_remove_index(self.unswept);
                    lifecycle.out.change(Change::RemoveKey(key.digest));
                }
            }
        }
    }

    /// When to look at the key again, if it is still good.
    fn good_until(&self, key: &Key, tasks: &Tasks, now: Now) -> Option<SteadyTime> {
        let young = Some(key.created + SHORTEST_LIFE + self.age_error).filter(|end| now.steady < *end);
        young.or(is_kept(key, tasks).then(|| now.steady + SHORTEST_LIFE))
    }

    fn look_again(&mut self, time: SteadyTime) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

/// Whether the task or job that a key stands for is still there.
pub fn is_kept(key: &Key, tasks: &Tasks) -> bool {
    tasks.get(key.id).is_some() || tasks.jobs.contains_key(&key.id)
}

#[derive(Clone, Copy)]
struct ByDigest(Key);

impl Borrow<Digest> for ByDigest {
    fn borrow(&self) -> &Digest {
        &self.0.digest
    }
}

impl PartialEq for ByDigest {
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
    }
}

impl Eq for ByDigest {}

impl Hash for ByDigest {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.digest.hash(hasher);
    }
}
