//! Where a task's output goes: into its log, to those who read the log, and to an attached client.

mod client;
mod layout;
mod reader;
mod writer;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use self::{
    client::Client,
    reader::{Reader, Readers},
    writer::Writer,
};
use crate::model::{AttemptId, Id};

/// The folder of logs: a file for each attempt that printed anything.
#[derive(Clone)]
pub struct Logs(Arc<(PathBuf, File)>);

impl Logs {
    pub fn open(state: &Path) -> io::Result<Self> {
        let path = state.join("logs");
        fs::create_dir_all(&path)?;
        for folder in state.ancestors().take(2) {
            _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        let folder = File::open(&path)?;
        Ok(Self(Arc::new((path, folder))))
    }

    fn path(&self, attempt: AttemptId) -> PathBuf {
        self.0.0.join(attempt.to_string())
    }

    fn folder(&self) -> &File {
        &self.0.1
    }

    /// Those of this attempt and of the task's earlier ones.
    pub fn remove(&self, last: AttemptId) {
        for number in 1..=last.number {
            _ = fs::remove_file(self.path(AttemptId { number, ..last }));
        }
    }

    /// Those of the tasks in these inclusive ranges, which are in order.
    pub fn sweep(&self, gone: &[(Id, Id)]) {
        let is_gone = |task| gone.get(gone.partition_point(|(_, last)| *last < task)).is_some_and(|ids| ids.0 <= task);
        for file in fs::read_dir(&self.0.0).into_iter().flatten().flatten() {
            if file.file_name().to_str().and_then(AttemptId::parse).is_some_and(|attempt| is_gone(attempt.task)) {
                _ = fs::remove_file(file.path());
            }
        }
    }
}
