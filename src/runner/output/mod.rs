//! Where a task's output goes: into its log, to those who read the log, and to an attached client.

mod client;
mod layout;
mod reader;
mod setup;
mod space;
mod writer;

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use self::space::Rations;
pub use self::{
    client::{Client, Input},
    reader::{Reader, Readers},
    writer::Writer,
};
use crate::{
    model::{AttemptId, Owner, WallTime},
    protocol::runner::Sweep,
};

/// The folder of logs: a file for each attempt that printed anything, named as its `AttemptId` is displayed.
#[derive(Clone)]
pub struct Logs(Arc<(PathBuf, File, Rations)>);

impl Logs {
    pub fn open(state: &Path) -> io::Result<Self> {
        let path = state.join("logs");
        fs::create_dir_all(&path)?;
        for folder in state.ancestors().take(2) {
            _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        let folder = File::open(&path)?;
        Ok(Self(Arc::new((path, folder, Rations::default()))))
    }

    fn path(&self, attempt: AttemptId) -> PathBuf {
        self.0.0.join(attempt.to_string())
    }

    fn folder(&self) -> &File {
        &self.0.1
    }

    fn grant(&self, owner: &Owner, bytes: u64) -> io::Result<u64> {
        self.0.2.grant(self.folder(), owner, bytes)
    }

    pub fn remove(&self, attempt: AttemptId) {
        _ = fs::remove_file(self.path(attempt));
    }

    pub fn sweep(&self, Sweep { gone, store_created, keep }: &Sweep) {
        let is_gone = |task| gone.get(gone.partition_point(|(_, last)| *last < task)).is_some_and(|ids| ids.0 <= task);
        for file in fs::read_dir(&self.0.0).into_iter().flatten().flatten() {
            if let Some(attempt) = file.file_name().to_str().and_then(AttemptId::parse)
                && is_gone(attempt.task)
                && (attempt.admitted >= *store_created || modified(file.metadata()) + *keep < WallTime::now())
            {
                _ = fs::remove_file(file.path());
            }
        }
    }
}

/// Now, if it cannot be told.
fn modified(facts: io::Result<Metadata>) -> WallTime {
    let microseconds =
        |facts: Metadata| facts.mtime().saturating_mul(1_000_000).saturating_add(facts.mtime_nsec() / 1_000);
    facts.map_or_else(|_| WallTime::now(), |facts| WallTime(microseconds(facts)))
}
