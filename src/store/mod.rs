//! Everything that must outlive the daemon, in sled.
//!
//! `Entry`s resolve to a `Commit` of raw writes, and `Writer::apply` is the only way that anything reaches the disk.

mod commit;
mod folder;
mod format1;
mod journal;
mod keys;
mod read;
mod records;
mod room;
#[cfg(test)]
mod tests;
mod values;
mod view;
mod writer;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, PoisonError, RwLock},
};

use self::view::View;
pub use self::{
    commit::{Commit, Entry},
    folder::{FORMAT, Lock},
    read::{Blobs, Stored},
    records::{ClockReading, Logged},
    view::Writes,
    writer::Writer,
};

/// The reading side, which any thread may use.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    db: sled::Db,
    folder: PathBuf,
    /// What has been committed since sled's last batch.
    recent: RwLock<Writes>,
    /// After `db`, so that it is released last.
    _lock: Lock,
}

impl Store {
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    fn view(&self) -> View<'_> {
        View { db: &self.0.db, recent: self.0.recent.read().unwrap_or_else(PoisonError::into_inner) }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a newer duly has written to it")]
    Newer,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// What happened to the store in `folder`, and what to do about it.
    pub fn advice(&self, folder: &Path) -> String {
        let advice = match self {
            Self::Newer => "Run that duly, or a later one.".into(),
            Self::Damaged(_) => format!(
                "Restore that folder from a backup, or move it away and `duly import` an export. To go on with what \
                 can still be read, though tasks may be lost or run again, copy the folder and then delete {}.",
                folder.join(folder::WITNESS).display()
            ),
            Self::Io(_) => "If its disk is full, free some space. All that was acknowledged is still there.".into(),
        };
        format!("cannot use the store in {}: {self}. {advice}", folder.display())
    }
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) if error.raw_os_error().is_some() => Self::Io(error),
            sled::Error::Corruption { .. } => Self::Damaged("its log does not match its checksums".into()),
            other => Self::Damaged(other.to_string()),
        }
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(format!("a record cannot be decoded ({error})"))
    }
}

impl From<rmp_serde::decode::Error> for Error {
    fn from(error: rmp_serde::decode::Error) -> Self {
        match error {
            // The record has fields that this duly does not know, and would drop.
            rmp_serde::decode::Error::LengthMismatch(_) => Self::Newer,
            other => Self::Damaged(format!("a record cannot be decoded ({other})")),
        }
    }
}
