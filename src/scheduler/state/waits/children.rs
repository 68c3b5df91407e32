//! Tasks and jobs that a running task submitted with `--wait`. While that parent runs, they share its tolerance and
//! its priority, and are cancelled with it.

use std::collections::BTreeMap;

use roaring::RoaringTreemap;

use crate::{
    model::{Duration, Id, State},
    scheduler::state::{
        graph::{Graph, Obstacles},
        tasks::Tasks,
    },
};

/// By the id of the child: a job, or a task outside any job.
#[derive(Default)]
pub struct Children(BTreeMap<Id, Child>);

struct Child {
    parent: Id,
    /// The parent's slack, when it was last passed on.
    tolerance: Option<Duration>,
    must_cancel: bool,
}

impl Children {
    pub fn add(&mut self, child: Id, parent: Id) {
        self.0.entry(child).or_insert(Child { parent, tolerance: None, must_cancel: false });
    }

    /// The parent of a task, or of the job that the task is in.
    pub fn parent(&self, id: Id, tasks: &Tasks) -> Option<Id> {
        self.0.get(&tasks.submission(id)).map(|child| child.parent)
    }

    /// What to add to a task's priority to put it ahead of tasks like its parent. Otherwise a thousand queued parents
    /// would all start, each on the CPU that the last one lent, before the first child did.
    pub fn extra_priority(&self, id: Id, tasks: &Tasks) -> i32 {
        let ancestors = std::iter::successors(self.parent(id, tasks), |parent| self.parent(*parent, tasks));
        let priorities = ancestors.filter_map(|parent| Some(tasks.get(parent)?.requirements.priority));
        priorities.fold(0, |sum: i32, priority| sum.saturating_add(priority).saturating_add(1))
    }

    /// Has `child` cancelled in the next pass if it is `parent`'s, and returns whether it is.
    pub fn cancel(&mut self, child: Id, parent: Id) -> bool {
        self.0.get_mut(&child).filter(|child| child.parent == parent).map(|child| child.must_cancel = true).is_some()
    }

    /// The tasks to cancel now. A job that is still being stored follows once it is all in.
    pub fn take_cancelled(&mut self, tasks: &Tasks, graph: &mut Graph) -> Option<RoaringTreemap> {
        let is_due = |id: &Id, child: &mut Child| {
            child.must_cancel |= tasks.get(child.parent).is_some_and(|parent| parent.progress.cancelling);
            child.must_cancel && !is_filling(*id, tasks)
        };
        let mut cancelled = RoaringTreemap::new();
        for (id, _) in self.0.extract_if(.., is_due) {
            graph.offer(id, None);
            cancelled.insert_range(tasks.span(id));
        }
        (!cancelled.is_empty()).then_some(cancelled)
    }

    /// Passes each parent's slack on, and forgets a child once either of the two has ended.
    pub fn update(&mut self, tasks: &Tasks, graph: &mut Graph, slack: impl Fn(Id) -> Option<Duration>) {
        self.0.retain(|&id, child| {
            if is_filling(id, tasks) {
                return true;
            }
            let lasts = tasks.state(child.parent).is_some_and(State::is_active) && Obstacles::of(id, tasks).open > 0;
            let tolerance = if lasts { slack(child.parent) } else { None };
            // Every change goes to all the tasks of a job, so a small one is not passed on.
            let is_close = tolerance.zip(child.tolerance).is_some_and(|(new, old)| new >= old.scaled(0.5));
            if tolerance != child.tolerance && !is_close {
                child.tolerance = tolerance;
                graph.offer(id, tolerance);
            }
            lasts
        });
    }
}

fn is_filling(id: Id, tasks: &Tasks) -> bool {
    tasks.jobs.get(&id).is_some_and(|entry| entry.filling)
}
