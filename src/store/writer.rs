//! The writing side, of which there is one.

use std::{
    fs::File,
    sync::{Arc, PoisonError, RwLock},
};

use super::{
    Commit, Entry, Lock, Result, Shared, Store,
    commit::Resolver,
    folder::{self, Witness},
    keys,
    room::Reserve,
    values,
};

/// After any error it must be dropped, and the store opened again: sled still shows a batch that it failed to write.
pub struct Writer {
    store: Store,
    log: File,
    witness: Witness,
    reserve: Reserve,
    sequence: u64,
}

impl Writer {
    pub fn open(lock: Lock) -> Result<Self> {
        let folder = lock.folder.clone();
        folder::check_format(&folder)?;
        let reserve = Reserve::open(&folder)?;
        let (db, log) = folder::open(&folder)?;
        let store = Store(Arc::new(Shared { db, folder, applying: RwLock::default(), _lock: lock }));
        let sequence = store.sequence()?;
        let witness = Witness::open(store.folder(), sequence)?;
        Ok(Self { store, log, witness, reserve, sequence })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Of the last commit.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The next commit. It must be applied before another is resolved.
    pub fn resolve(&self, entries: impl IntoIterator<Item = Entry>) -> Result<Commit> {
        let mut resolver = Resolver::new(&self.store.0.db);
        entries.into_iter().try_for_each(|entry| resolver.add(entry))?;
        resolver.finish(self.sequence + 1)
    }

    /// Returns once the commit would survive a power cut.
    pub fn apply(&mut self, commit: Commit) -> Result<()> {
        let Shared { db, folder, applying, .. } = &*self.store.0;
        self.reserve.adjust(folder)?;
        let mut batch = sled::Batch::default();
        for (key, value) in commit.writes {
            match value {
                Some(value) => batch.insert(key.0, value.0),
                None => batch.remove(key.0),
            }
        }
        values::split(vec![keys::SEQUENCE], &commit.sequence, |key, value| batch.insert(key, value));
        {
            let _readers_wait = applying.write().unwrap_or_else(PoisonError::into_inner);
            db.apply_batch(batch)?;
        }
        db.flush()?;
        // sled's flush ends in sync_file_range, which leaves the data in the disk's cache.
        self.log.sync_data()?;
        self.sequence = commit.sequence;
        Ok(self.witness.record(commit.sequence)?)
    }
}
