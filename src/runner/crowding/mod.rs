//! Keeps tasks that state no `memory` within the node's budget, by pausing those that grow when memory is running out.
//!
//! `trend` says how each attempt's use is changing, `decision` says which attempts to pause, and this file says when to
//! measure. Measuring every attempt is too slow to do often. So the guard polls one counter for the whole machine, and
//! has attempts measured when that counter has risen.

mod decision;
mod trend;

use std::time::{Duration, Instant};

pub use self::{
    decision::{Consumer, to_pause},
    trend::Trend,
};
use super::process::procfs;
use crate::model::Size;

/// Bytes a second that tasks are assumed to allocate at most.
pub const FASTEST_GROWTH: f64 = (4_u64 << 30) as f64;
const SHORTEST_POLL: Duration = Duration::from_millis(25);
const LONGEST_POLL: Duration = Duration::from_millis(250);
/// The part of the free budget that may go before attempts are measured again.
const UNSEEN: f64 = 1.0 / 16.0;
/// After measuring, the guard rests this many times the CPU time that it took. By `Scope`.
const REST: [u32; 2] = [30, 100];
/// Rest that was not needed is saved up to this long, so that a burst after a quiet time is followed closely.
const SAVED_REST: Duration = Duration::from_secs(2);

/// Attempts that are measured together.
#[derive(Clone, Copy)]
pub enum Scope {
    Growing,
    /// A burst may also come from an attempt that had stopped growing.
    Others,
}

#[derive(Default)]
pub struct MemoryGuard {
    /// Missing until a daemon has sent it. It stays when the daemon goes.
    pub budget: Option<Size>,
    pub due: Option<Instant>,
    decided_at: Option<Instant>,
    is_any_growing: bool,
    /// The rise in the machine's memory that is worth a measurement.
    threshold: Size,
    /// By `Scope`.
    triggers: [Trigger; 2],
}

#[derive(Default)]
struct Trigger {
    /// The least memory that the machine has used since the last measurement.
    lowest: Option<Size>,
    rest_until: Option<Instant>,
}

impl MemoryGuard {
    /// Starts polling if it is not under way.
    pub fn start(&mut self, now: Instant) {
        self.due.get_or_insert(now + SHORTEST_POLL);
    }

    pub fn stop(&mut self) {
        *self = Self { budget: self.budget, ..Self::default() };
    }

    /// Calls `measure` for the attempts that may have grown, and says whether a new decision is needed.
    pub fn poll(&mut self, now: Instant, mut measure: impl FnMut(Scope)) -> bool {
        self.plan_poll(now);
        let Some(used) = procfs::machine_memory() else { return true };
        let mut must_decide = self.is_any_growing || self.decided_at.is_none_or(|then| now - then >= LONGEST_POLL);
        for (scope, trigger) in [Scope::Growing, Scope::Others].into_iter().zip(&mut self.triggers) {
            trigger.lowest = trigger.lowest.map(|lowest| lowest.min(used));
            let has_risen = trigger.lowest.is_none_or(|lowest| used - lowest >= self.threshold);
            if has_risen && trigger.rest_until.is_none_or(|until| until <= now) {
                let began = procfs::thread_cpu();
                measure(scope);
                must_decide = true;
                let rest = (procfs::thread_cpu() - began) * REST[scope as usize];
                let rest_from = trigger.rest_until.max(now.checked_sub(SAVED_REST)).unwrap_or(now);
                *trigger = Trigger { lowest: Some(used), rest_until: Some(rest_from + rest) };
            }
        }
        must_decide
    }

    /// The less of the budget is `free`, the sooner the next poll. Returns the time of the previous decision.
    pub fn note_decision(&mut self, free: Size, is_any_growing: bool, now: Instant) -> Option<Instant> {
        (self.threshold, self.is_any_growing) = (free.scaled(UNSEEN).max(trend::SMALLEST_STEP), is_any_growing);
        self.plan_poll(now);
        self.decided_at.replace(now)
    }

    fn plan_poll(&mut self, now: Instant) {
        let pause = Duration::from_secs_f64(self.threshold.0 as f64 / FASTEST_GROWTH);
        self.due = Some(now + pause.clamp(SHORTEST_POLL, LONGEST_POLL));
    }
}
