//! The memory that the tasks of recent jobs used. A job runs once, so none of this is stored.

use std::mem;

use rustc_hash::FxHashMap;

use super::LITTLE_MEMORY;
use crate::model::Size;

/// At least this many of the most recently updated jobs are remembered, and at most twice as many.
const JOBS: usize = 2048;

#[derive(Clone, Debug, Default)]
pub struct JobMemory {
    recent: FxHashMap<u32, Size>,
    older: FxHashMap<u32, Size>,
}

impl JobMemory {
    pub fn get(&self, job: u32) -> Size {
        self.recent.get(&job).or(self.older.get(&job)).copied().unwrap_or_default()
    }

    /// `kept` is the part of the earlier figure that still counts.
    pub fn update(&mut self, job: u32, memory: Size, kept: f64) {
        let before = self.get(job);
        if job != 0 && memory.max(before) > LITTLE_MEMORY {
            if self.recent.len() >= JOBS {
                self.older = mem::take(&mut self.recent);
            }
            self.recent.insert(job, memory.max(before.scaled(kept)));
        }
    }
}
