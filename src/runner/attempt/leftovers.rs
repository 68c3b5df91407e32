//! Deciding when to end the processes that outlive an attempt's first.
//!
//! Some are finishing its work, as gzip is after `cmd > >(gzip > out.gz)`, and some only idle, as ssh-agent does. They
//! are told apart by what they did in the last half second.

use std::{
    collections::VecDeque,
    path::Path,
    time::{Duration as StdDuration, Instant},
};

use nix::unistd::Pid;

use crate::{
    model::{Duration, Size},
    runner::process::procfs::{self, Input},
};

const PERIOD: StdDuration = StdDuration::from_millis(50);
/// How many samples are judged together.
const WINDOW: usize = 11;
/// Processes are busy above this share of a CPU, or once they write this much within the window.
const BUSY: (f64, Size) = (0.25, Size(64 << 10));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Idle,
    /// They wrote a little, or have read all their input and wait for something: a heartbeat, or the end of an upload.
    Unclear,
    /// They are busy, or have input left to read.
    Working,
}

pub struct Sample {
    at: Instant,
    cpu: Duration,
    written: Size,
    running: bool,
    input: Input,
    /// The attached client is slow to take the output, so whoever prints has to wait.
    output_blocked: bool,
}

impl Sample {
    /// `own_input` names the attempt's standard input, which a leftover may have inherited and never mean to read.
    pub fn take(pids: &[Pid], cpu: Duration, own_input: Option<&Path>, output_blocked: bool, at: Instant) -> Self {
        Self {
            at,
            cpu,
            written: pids.iter().filter_map(|pid| procfs::written(*pid)).sum(),
            running: output_blocked || pids.iter().any(|pid| procfs::is_running(*pid)),
            input: pids.iter().filter_map(|pid| procfs::input(*pid, own_input)).max().unwrap_or(Input::Other),
            output_blocked,
        }
    }
}

pub struct Watch {
    samples: VecDeque<Sample>,
    grace: StdDuration,
    deadline: Instant,
    pub due: Instant,
}

impl Watch {
    pub fn new(grace: Duration, now: Instant) -> Self {
        Self { samples: VecDeque::new(), grace: grace.into(), deadline: now + StdDuration::from(grace), due: now }
    }

    /// Says what the leftovers are doing, and whether it is time to end them.
    pub fn judge(&mut self, sample: Sample) -> (Activity, bool) {
        let now = sample.at;
        // Sampling a large tree is slow, and must not become all that the runner does.
        self.due = now + PERIOD.max(now.elapsed() * 4);
        if sample.output_blocked {
            self.deadline += self.due - now;
        }
        self.samples.push_back(sample);
        self.samples.drain(..self.samples.len().saturating_sub(WINDOW));

        let (count, first, last) = (self.samples.len(), &self.samples[0], &self.samples[self.samples.len() - 1]);
        let written = Size(last.written.0.abs_diff(first.written.0));
        let is_busy = self.samples.iter().filter(|sample| sample.running).count() * 2 > count
            || last.cpu - first.cpu > Duration::from(now - first.at).scaled(BUSY.0)
            || written >= BUSY.1;
        // A process that is working through a closed pipe will come to its end, so only the cap limits it.
        if (last.input != Input::Other && is_busy) || (last.input == Input::Unread && written > Size::ZERO) {
            self.deadline = self.deadline.max(self.due + self.grace);
        }
        let activity = match last.input {
            Input::Unread => Activity::Working,
            _ if is_busy => Activity::Working,
            Input::Other if written == Size::ZERO => Activity::Idle,
            _ => Activity::Unclear,
        };
        let is_overdue = now >= self.deadline && !last.output_blocked;
        (activity, is_overdue || (activity == Activity::Idle && count == WINDOW && !last.running))
    }
}
