//! What the scheduler is told of tasks that wait for other tasks, and its advice when a wait can never end.

use itertools::Itertools;

use super::{
    Scheduler,
    intake::operations,
    state::{
        graph::Obstacles,
        waits::{
            Wait, WaitId,
            deadlock::{self, Deadlock},
        },
    },
};
use crate::model::{AttemptId, Caller, Code, Id, NAMED_TASKS, Now, Operation, Owner, Pipes, Refusal};

impl Scheduler {
    /// The task of an attempt, if that is under way here and is this owner's. It may instead be another daemon's.
    pub fn running_task(&self, attempt: AttemptId, owner: &Owner) -> Option<Id> {
        let is_own = self.attempts.is_active(attempt) && self.lifecycle.tasks.owner(attempt.task) == Some(owner);
        is_own.then_some(attempt.task)
    }

    /// A running task begins to wait, or still does. If the wait is refused, the children that it was for are cancelled.
    pub fn begin_wait(&mut self, id: WaitId, owner: &Owner, mut wait: Wait) -> Result<(), Refusal> {
        let Some(waiter) = self.running_task(id.attempt, owner) else { return Ok(()) };
        let lifecycle = &mut self.lifecycle;
        if wait.awaited.is_empty() {
            // All of the owner's tasks include the one that waits.
            wait.awaited.push(waiter);
        }
        wait.awaited.retain(|awaited| Obstacles::of(*awaited, &lifecycle.tasks).open > 0);
        let Some(deadlock) = deadlock::find(waiter, &wait.awaited, lifecycle) else {
            lifecycle.waits.requests.insert((waiter, id.number), wait);
            return Ok(());
        };
        lifecycle.waits.requests.remove(&(waiter, id.number));
        let cancelled = wait.awaited.iter().filter(|child| lifecycle.waits.children.cancel(**child, waiter)).count();
        let advice = match deadlock {
            Deadlock::Cycle => "wait only for other work, by its ids",
            Deadlock::Blocked { .. } => "let the waiting task hold less, or queue what follows the wait with --after",
        };
        let result = if cancelled > 0 { ". What it submitted with --wait is cancelled" } else { "" };
        let message = format!("task {waiter} would wait for ever: {}; {advice}{result}", cause(&deadlock));
        Err(Refusal::new(Code::Conflict, message))
    }

    pub fn end_wait(&mut self, id: WaitId) {
        self.lifecycle.waits.requests.remove(&(id.attempt.task, id.number));
    }

    /// Notes an attached task's place in a pipeline. If that is at a standstill for good, this stage and those that
    /// cannot start are all cancelled, so that none takes a part of the data for the whole.
    pub fn set_pipes(&mut self, caller: &Caller, id: Id, pipes: Pipes, now: Now) -> Result<(), Refusal> {
        let lifecycle = &mut self.lifecycle;
        caller.check(id, lifecycle.tasks.owner(id).ok_or(Refusal::no_such(id))?)?;
        lifecycle.waits.pipelines.set(id, pipes, &lifecycle.tasks);
        let awaited = lifecycle.waits.pipelines.awaited(id, &lifecycle.tasks);
        if awaited.is_empty() {
            return Ok(());
        }
        let Some(deadlock) = deadlock::find(id, &awaited, lifecycle) else { return Ok(()) };
        for stage in awaited.into_iter().chain([id]) {
            operations::apply(Operation::Cancel, stage, lifecycle, &self.attempts, now);
        }
        let advice = "run the whole pipeline as one task, with `duly run -c 'first | second'`";
        let message = format!("the pipeline of task {id} would wait for ever: {}; {advice}", cause(&deadlock));
        Err(Refusal::new(Code::Conflict, message))
    }
}

fn cause(deadlock: &Deadlock) -> String {
    match deadlock {
        Deadlock::Cycle => "it waits for itself, or for something that waits for it".into(),
        Deadlock::Blocked { task, what, holders } => {
            let holders = match &holders[..] {
                [only] => format!("task {only} holds"),
                few if few.len() <= NAMED_TASKS => format!("the waiting tasks {} hold", few.iter().join(", ")),
                many => format!("{} waiting tasks hold", many.len()),
            };
            format!("task {task} cannot start while {holders} {what}")
        }
    }
}
