//! Everything that must outlive the daemon, in sled.
//!
//! `Update`s resolve to a `Commit` of raw writes, and `Writer::apply` is the only way that anything reaches the disk.

mod commit;
mod error;
mod folder;
mod format1;
mod journal;
mod keys;
mod read;
mod records;
mod space;
#[cfg(test)]
mod tests;
mod values;
mod view;
mod writer;

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock},
};

pub use self::{
    commit::{Commit, Update},
    error::{EXPORT, Error, Result},
    folder::{FORMAT, Lock},
    read::{Blobs, Stored},
    records::{ClockReading, Logged},
    space::Space,
    view::Writes,
    writer::Writer,
};
use self::{space::Preallocator, view::View};
use crate::model::Size;

/// The reading side, which any thread may use.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    db: sled::Db,
    /// What has been committed since sled's last batch.
    recent: RwLock<Writes>,
    preallocator: Mutex<Preallocator>,
    /// After `db`, so that it is released last.
    lock: Lock,
}

impl Store {
    pub fn folder(&self) -> &Path {
        &self.0.lock.folder
    }

    pub fn space(&self) -> Result<Space> {
        self.0.lock.check_in_place()?;
        Ok(self.preallocator().measure())
    }

    /// Whether the user's quota allows these bytes of new records. For many, finding out takes a moment.
    pub fn is_within_quota(&self, records: Size) -> bool {
        let growth = self.preallocator().growth(records);
        space::can_allocate(self.folder(), growth)
    }

    fn preallocator(&self) -> MutexGuard<'_, Preallocator> {
        self.0.preallocator.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn view(&self) -> View<'_> {
        View { db: &self.0.db, recent: self.0.recent.read().unwrap_or_else(PoisonError::into_inner) }
    }
}
