//! The times that waiting tasks wait for: `at` on the wall clock, and backoffs on the steady one.

use std::cmp::Reverse;

use priority_queue::PriorityQueue;
use rustc_hash::FxBuildHasher;

use crate::model::{Id, Now, SteadyTime, WallTime};

#[derive(Default)]
pub struct Timers {
    at: PriorityQueue<Id, Reverse<WallTime>, FxBuildHasher>,
    backoffs: PriorityQueue<Id, Reverse<SteadyTime>, FxBuildHasher>,
}

pub enum Due {
    At(Id),
    Backoff(Id),
}

impl Timers {
    pub fn at(&self, id: Id) -> Option<WallTime> {
        self.at.get_priority(&id).map(|time| time.0)
    }

    pub fn set_at(&mut self, id: Id, at: Option<WallTime>) {
        match at {
            Some(at) => _ = self.at.push(id, Reverse(at)),
            None => _ = self.at.remove(&id),
        }
    }

    pub fn set_backoff(&mut self, id: Id, until: SteadyTime) {
        self.backoffs.push(id, Reverse(until));
    }

    pub fn forget(&mut self, id: Id) {
        self.at.remove(&id);
        self.backoffs.remove(&id);
    }

    pub fn pop_due(&mut self, now: Now) -> Option<Due> {
        let at = self.at.pop_if(|_, time| time.0 <= now.wall).map(|(id, _)| Due::At(id));
        at.or_else(|| self.backoffs.pop_if(|_, time| time.0 <= now.steady).map(|(id, _)| Due::Backoff(id)))
    }

    pub fn next(&self, now: Now) -> Option<SteadyTime> {
        let at = self.at.peek().map(|(_, time)| now.steady_of(time.0));
        at.into_iter().chain(self.backoffs.peek().map(|(_, time)| time.0)).min()
    }
}
