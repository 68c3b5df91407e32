//! Attached tasks that are stages of one shell pipeline, and so must run at the same time.
//!
//! A running stage lends its CPUs while another stage has not started. It goes on lending until the other stages have
//! ended, since the pipeline may have more stages than the machine has CPUs.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use crate::{
    model::{Digest, Id, Pipes, State},
    scheduler::state::tasks::Tasks,
};

/// Every pass looks at all the stages, so one owner's are limited. Any more are treated as tasks outside a pipeline.
const MOST_STAGES: usize = 1024;

#[derive(Default)]
pub struct Pipelines {
    stages: BTreeMap<Id, Pipes>,
    lenders: BTreeSet<Id>,
}

impl Pipelines {
    pub fn set(&mut self, id: Id, mut pipes: Pipes, tasks: &Tasks) {
        let Some(entry) = tasks.get(id) else { return };
        let others = self.stages.keys().filter(|other| **other != id && tasks.owner(**other) == Some(&entry.owner));
        if others.count() >= MOST_STAGES {
            return;
        }
        // The same number from another owner or another machine is another pipe.
        for pipe in pipes.inputs.iter_mut().chain(&mut pipes.outputs) {
            *pipe = Digest::of(&(&entry.owner, &entry.requirements.node, *pipe)).short();
        }
        self.stages.insert(id, pipes);
    }

    /// Forgets the stages that have ended, and returns those that lend.
    pub fn update(&mut self, tasks: &Tasks) -> BTreeSet<Id> {
        self.stages.retain(|id, _| tasks.state(*id).is_some_and(|state| !state.has_ended()));
        let all = Ends::of(self.stages.values());
        let unstarted = Ends::of(self.stages.iter().filter(|(id, _)| !is_active(**id, tasks)).map(|(_, pipes)| pipes));
        let lends = |(id, pipes): &(&Id, &Pipes)| {
            is_active(**id, tasks) && if self.lenders.contains(id) { &all } else { &unstarted }.meet(pipes)
        };
        self.lenders = self.stages.iter().filter(lends).map(|(id, _)| *id).collect();
        self.lenders.clone()
    }

    pub fn lenders(&self) -> impl Iterator<Item = Id> {
        self.lenders.iter().copied()
    }

    /// The stages that have not started, and that this running stage has come to a standstill without.
    pub fn awaited(&self, id: Id, tasks: &Tasks) -> Vec<Id> {
        let is_stalled = |own: &&Pipes| (own.is_input_empty || own.is_output_full) && is_active(id, tasks);
        let Some(own) = self.stages.get(&id).filter(is_stalled) else { return Vec::new() };
        let feeds = |writer: &Pipes, reader: &Pipes| writer.outputs.iter().any(|pipe| reader.inputs.contains(pipe));
        let is_awaited = |(id, other): &(&Id, &Pipes)| {
            (own.is_input_empty && feeds(other, own) || own.is_output_full && feeds(own, other))
                && !is_active(**id, tasks)
        };
        self.stages.iter().filter(is_awaited).map(|(id, _)| *id).collect()
    }
}

/// The pipes that some stages read and write.
#[derive(Default)]
struct Ends {
    read: FxHashSet<u64>,
    written: FxHashSet<u64>,
}

impl Ends {
    fn of<'a>(stages: impl Iterator<Item = &'a Pipes>) -> Self {
        let mut ends = Self::default();
        for pipes in stages {
            ends.read.extend(&pipes.inputs);
            ends.written.extend(&pipes.outputs);
        }
        ends
    }

    /// Two tasks that only write to the same pipe, as those of `xargs -P` do, do not wait for each other.
    fn meet(&self, pipes: &Pipes) -> bool {
        pipes.inputs.iter().any(|pipe| self.written.contains(pipe))
            || pipes.outputs.iter().any(|pipe| self.read.contains(pipe))
    }
}

fn is_active(id: Id, tasks: &Tasks) -> bool {
    tasks.state(id).is_some_and(State::is_active)
}
