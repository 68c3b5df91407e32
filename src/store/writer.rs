//! The writing side, of which there is one.

use std::{
    fs::File,
    io,
    sync::{Arc, PoisonError, RwLock, RwLockWriteGuard},
};

use super::{
    Commit, FORMAT, Lock, Result, Shared, Store, Update,
    commit::Resolver,
    folder::{self, Witness},
    format1,
    journal::{self, Journal},
    keys,
    space::Preallocator,
    values,
    view::Writes,
};
use crate::model::{Raw, Size};

/// A sweep frees several hundred of what sled has discarded, and a write discards a few.
const WRITES_PER_SWEEP: usize = 16;
/// sled reuses no room until a batch has ended, so a larger batch of removals would make its file longer.
const MOST_RECENT: usize = 2048;

/// After a failed commit it takes no more, and the store must be opened again: it may show a commit that it failed to write.
pub struct Writer {
    store: Store,
    /// sled's own file.
    log: File,
    journal: Journal,
    witness: Witness,
    sequence: u64,
    has_failed: bool,
    /// How many keys `count_if_low` last found, and how many have been removed since.
    counted: usize,
    removed: usize,
}

impl Writer {
    pub fn open(lock: Lock) -> Result<Self> {
        let folder = lock.folder.clone();
        let format = folder::read_format(&folder)?;
        let (preallocator, (db, log)) = Preallocator::open(&folder, || folder::open(&folder))?;
        let store = Store(Arc::new(Shared { db, recent: RwLock::default(), preallocator: preallocator.into(), lock }));
        let batches = store.view().get(&[keys::BATCHES])?.unwrap_or(0);
        let (recent, entries) = journal::read(store.folder(), batches)?;
        *recent_of(&store) = recent;
        let sequence = store.sequence()?;
        let witness = Witness::open(store.folder(), sequence)?;
        let journal = Journal::open(store.folder(), batches, entries)?;
        if format < FORMAT {
            folder::write_format(store.folder())?;
        }
        let mut writer = Self { store, log, journal, witness, sequence, has_failed: false, counted: 0, removed: 0 };
        writer.count_if_low()?;
        format1::record_cleared_attempts(&mut writer)?;
        Ok(writer)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Of the last commit.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// The next commit. It must be applied before another is resolved.
    pub fn resolve(&self, entries: impl IntoIterator<Item = Update>) -> Result<Commit> {
        let mut resolver = Resolver::new(self.store.view());
        entries.into_iter().try_for_each(|entry| resolver.add(entry))?;
        resolver.finish(self.sequence + 1)
    }

    /// Returns once the commit would survive a power cut.
    pub fn apply(&mut self, Commit { sequence, mut writes }: Commit) -> Result<()> {
        if std::mem::replace(&mut self.has_failed, true) {
            return Err(io::Error::other("an earlier write to it failed").into());
        }
        values::split(vec![keys::SEQUENCE], &sequence, |key, value| drop(writes.insert(Raw(key), Some(Raw(value)))));
        self.store.preallocator().prepare();
        if self.store.view().recent.len() + writes.len() <= MOST_RECENT && self.journal.append(&writes)? {
            recent_of(&self.store).extend(writes);
        } else {
            recent_of(&self.store).append(&mut writes);
            self.hand_over()?;
        }
        self.store.0.lock.check_in_place()?;
        (self.sequence, self.has_failed) = (sequence, false);
        Ok(self.witness.record(sequence)?)
    }

    /// Gives sled all the recent writes, as one batch. Readers find them among the recent ones until it is done.
    fn hand_over(&mut self) -> Result<()> {
        let (mut batch, mut size) = (sled::Batch::default(), 0);
        for (Raw(key), value) in self.store.view().recent.iter() {
            size += key.len() + value.as_ref().map_or(0, |value| value.0.len());
            match value {
                Some(Raw(value)) => batch.insert(&key[..], &value[..]),
                None => batch.remove(&key[..]),
            }
        }
        values::split(vec![keys::BATCHES], &self.journal.restart(), |key, value| batch.insert(key, value));
        self.store.preallocator().prepare_batch(Size(size as u64))?;
        let db = &self.store.0.db;
        db.apply_batch(batch)?;
        db.flush()?;
        // sled's flush ends in sync_file_range, which leaves the data in the disk's cache.
        self.log.sync_data()?;
        let handed = std::mem::take(&mut *recent_of(&self.store));
        // Each write leaves a copy of its page, and sled frees those only a few to a call, however large a batch is.
        (0..=handed.len() / WRITES_PER_SWEEP).for_each(|_| crossbeam_epoch::pin().flush());
        self.store.preallocator().wrote(Size(size as u64));
        self.removed += handed.values().filter(|value| value.is_none()).count();
        self.count_if_low()
    }

    /// On a full disk, finds out how much of sled's file is no longer in use. It reads every record, so it waits until
    /// many have been removed.
    fn count_if_low(&mut self) -> Result<()> {
        if self.removed * 8 >= self.counted && self.store.preallocator().is_low() {
            let mut records = Size::ZERO;
            (self.counted, self.removed) = (0, 0);
            for pair in self.store.0.db.iter() {
                records += pair.map(|(key, value)| Size((key.len() + value.len()) as u64))?;
                self.counted += 1;
            }
            self.store.preallocator().set_live_records(records);
        }
        Ok(())
    }
}

fn recent_of(store: &Store) -> RwLockWriteGuard<'_, Writes> {
    store.0.recent.write().unwrap_or_else(PoisonError::into_inner)
}
