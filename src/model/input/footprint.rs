//! What a submission takes in memory and in the store. It is worked out before the defaults are copied into the tasks.
//!
//! The constants are measured, and rounded up. `tests/it/daemon/limits.rs` compares the result with a real daemon.

use rustc_hash::FxHashSet;

use crate::model::{Blob, Code, Env, Reference, Refusal, Requirements, Size, TaskSpec};

/// For one request. With the request's own bytes and the daemon's, that is under 1 GiB.
pub const MAX_MEMORY: Size = Size(850 << 20);

/// A task is a `TaskSpec` at first, and later a `NewTask` and the scheduler's entries.
pub(in crate::model) const TASK_MEMORY: usize = size_of::<TaskSpec>() + 48;
const DEPENDENCY_MEMORY: usize = 120;
const LIMITS_MEMORY: usize = 300;
const KEY_MEMORY: usize = 400;
/// Tasks with the same requirements share them, and a group in the scheduler's queues.
const REQUIREMENTS_MEMORY: usize = 1_700;
const LOCK_MEMORY: usize = 2_500;

const TASK_STORED: usize = 250;
const DEPENDENCY_STORED: usize = 16;
const KEY_STORED: usize = 120;
const BLOB_STORED: usize = 80;

/// About how many tasks can be on their way to the store at once.
const TASKS_IN_FLIGHT: u64 = 3_000;
/// How many copies of a record, and of a blob, exist while sled writes it.
const RECORD_COPIES: f64 = 7.0;
const BLOB_COPIES: f64 = 5.5;

#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    /// For as long as the submission is held.
    pub memory: Size,
    pub stored: Size,
    /// The further memory that writing takes: for all tasks together, and for the largest.
    writing: Size,
    writing_largest: Size,
}

impl Footprint {
    /// Without the tasks' requirements, which `add_requirements` counts. It stops counting once it is past `limit`.
    pub fn of(defaults: &TaskSpec, tasks: &[TaskSpec], limit: Size) -> Self {
        let (mut total, mut seen) = (Self::default(), FxHashSet::default());
        for task in tasks {
            let mut own = Self::of_fields(defaults, task);
            let blobs = [task, defaults].map(blobs);
            for blob in (0..3).filter_map(|field| blobs[0][field].or(blobs[1][field])) {
                if seen.insert(blob.bytes().as_ptr()) {
                    own.add(Self::of_blob(blob));
                }
            }
            total.memory += bytes(TASK_MEMORY) + own.memory;
            total.stored += bytes(TASK_STORED) + own.stored;
            total.writing += own.writing;
            total.writing_largest = total.writing_largest.max(own.writing);
            if total.peak() > limit {
                break;
            }
        }
        total
    }

    /// What one task holds a copy of, whether that comes from the task or from the defaults.
    pub fn of_fields(defaults: &TaskSpec, task: &TaskSpec) -> Self {
        macro_rules! field {
            ($name:ident) => {
                task.$name.as_ref().or(defaults.$name.as_ref()).into_iter()
            };
        }
        let words = field!(command).flat_map(|command| command.words()).chain(field!(cwd)).map(|word| word.0.len());
        let texts = field!(name).chain(field!(key)).chain(field!(notify)).map(String::len);
        // Variables that are laid over the defaults' make a block of their own.
        let merged = task.env.as_ref().zip(defaults.env.as_ref()).map(|(a, b)| a.0.bytes().len() + b.0.bytes().len());
        let (mut memory, mut stored) = (0, 0);
        for length in words.chain(texts).chain(merged) {
            (memory, stored) = (memory + string_memory(length), stored + length + 3);
        }
        for reference in field!(after).chain(field!(after_any)).flatten() {
            let name = if let Reference::Name(name) = reference { name.len() } else { 0 };
            (memory, stored) = (memory + DEPENDENCY_MEMORY + name, stored + DEPENDENCY_STORED);
        }
        let keys = field!(key).count();
        (memory, stored) = (memory + keys * KEY_MEMORY, stored + keys * KEY_STORED);
        // Each record has its task's requirements in full. In memory, the defaults' are shared.
        stored += [task, defaults].into_iter().flat_map(requirement_names).map(|name| name.len() + 8).sum::<usize>();
        memory += requirement_names(task).map(|name| string_memory(name.len())).sum::<usize>();
        // The same holds for its limits.
        stored += field!(process_limits).map(|process_limits| process_limits.stored_size()).sum::<usize>();
        memory += task
            .process_limits
            .iter()
            .map(|process_limits| LIMITS_MEMORY + process_limits.stored_size())
            .sum::<usize>();
        let writing = bytes(memory) + bytes(stored).scaled(RECORD_COPIES);
        Self { memory: bytes(memory), stored: bytes(stored), writing, writing_largest: writing }
    }

    fn of_blob(blob: &Blob) -> Self {
        let size = bytes(blob.bytes().len() + BLOB_STORED);
        Self { memory: size, stored: size, writing: size.scaled(BLOB_COPIES), ..Self::default() }
    }

    fn add(&mut self, other: Self) {
        self.memory += other.memory;
        self.stored += other.stored;
        self.writing += other.writing;
    }

    /// For requirements that no earlier task of the submission has.
    pub(in crate::model) fn add_requirements(&mut self, requirements: &Requirements) {
        const COPIES: usize = 4;
        let names = requirements
            .locks
            .iter()
            .chain(&requirements.labels)
            .chain(requirements.needs.iter().map(|(name, _)| name));
        let lengths = names.map(String::len).chain(requirements.node.iter().map(|node| node.as_str().len()));
        let text: usize = lengths.map(string_memory).sum();
        self.memory += bytes(REQUIREMENTS_MEMORY + requirements.locks.len() * LOCK_MEMORY + COPIES * text);
    }

    pub(in crate::model) fn add_dependencies(&mut self, count: usize) {
        self.memory += bytes(count * DEPENDENCY_MEMORY);
        self.stored += bytes(count * DEPENDENCY_STORED);
    }

    /// The most that it takes: in memory while it is being written, or else in the store.
    pub fn peak(&self) -> Size {
        let writing = self.writing.min(Size(self.writing_largest.0.saturating_mul(TASKS_IN_FLIGHT)));
        self.stored.max(self.memory + writing)
    }
}

/// `what` is the subject of the message, such as "the job".
pub fn check_memory(what: &str, memory: Size, limit: Size) -> Result<(), Refusal> {
    if memory <= limit {
        return Ok(());
    }
    let advice = "split it, or move long commands and input into files";
    Err(Refusal::new(
        Code::TooLarge,
        format!("{what} would take more than the limit of {limit} to hold and store; {advice}"),
    ))
}

/// With its handle, and what the allocator adds.
pub(in crate::model) fn string_memory(length: usize) -> usize {
    size_of::<String>() + (length + 8).next_multiple_of(16).max(32)
}

fn bytes(count: usize) -> Size {
    Size(count as u64)
}

fn blobs(task: &TaskSpec) -> [Option<&Blob>; 3] {
    [task.env.as_ref().map(|Env(blob)| blob), task.base_env.as_ref().map(|Env(blob)| blob), task.stdin.as_ref()]
}

fn requirement_names(task: &TaskSpec) -> impl Iterator<Item = &str> {
    let lists = task.locks.iter().chain(&task.labels).flatten();
    let names = lists.chain(task.needs.iter().flat_map(|needs| needs.keys())).map(String::as_str);
    names.chain(task.node.iter().map(|node| node.as_str()))
}
