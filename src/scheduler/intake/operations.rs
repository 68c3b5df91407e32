//! Cancel, retry, hold, release and remove. A large operation is recorded, and then carried out a chunk at a time.

use std::collections::VecDeque;

use roaring::RoaringTreemap;

use crate::{
    model::{BulkOperation, Caller, Change, Code, Id, Now, Operation, Refusal, Selection, State},
    scheduler::{
        dispatch::Attempts,
        output::{Action, Ticket},
        state::{Lifecycle, budget::StepBudget, removal},
    },
};

#[derive(Default)]
pub struct Operations {
    last_number: u64,
    pending: VecDeque<Pending>,
    /// Done, and answered once their effects have spread through the graph.
    answers: Vec<(Ticket, u64)>,
}

struct Pending {
    number: u64,
    operation: Operation,
    remaining: RoaringTreemap,
    ticket: Option<Ticket>,
    applied: u64,
}

impl Pending {
    /// One bounded step. Returns the tasks that it is done with.
    fn advance(&mut self, lifecycle: &mut Lifecycle, attempts: &Attempts, now: Now) -> Vec<Id> {
        let (mut budget, mut reached) = (StepBudget::new(&lifecycle.graph), Vec::new());
        for id in self.remaining.iter().map(Id) {
            let applied = budget.take(&lifecycle.graph).then(|| apply(self.operation, id, lifecycle, attempts, now));
            let Some(applied) = applied.flatten() else { break };
            self.applied += u64::from(applied);
            reached.push(id);
        }
        self.remaining.remove_range(..=reached.last().map_or(0, |last| last.0));
        reached
    }
}

impl Operations {
    pub fn restore(&mut self, bulk: BulkOperation, cursor: Option<Id>, lifecycle: &mut Lifecycle) {
        let mut remaining = RoaringTreemap::new();
        for (first, last) in bulk.ranges {
            remaining.insert_range(first.0..=last.0);
        }
        remaining.remove_range(..=cursor.unwrap_or_default().0);
        lifecycle.awaiting_operation |= &remaining;
        self.last_number = self.last_number.max(bulk.number);
        let place = self.pending.partition_point(|pending| pending.number < bulk.number);
        let pending = Pending { number: bulk.number, operation: bulk.operation, remaining, ticket: None, applied: 0 };
        self.pending.insert(place, pending);
    }

    pub fn is_busy(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn begin(
        &mut self,
        ticket: Option<Ticket>,
        operation: Operation,
        targets: RoaringTreemap,
        lifecycle: &mut Lifecycle,
        attempts: &Attempts,
        now: Now,
    ) {
        let mut bulk = Pending { number: self.last_number + 1, operation, remaining: targets, ticket, applied: 0 };
        // An operation on tasks that an earlier one has yet to reach waits its turn.
        if bulk.remaining.is_disjoint(&lifecycle.awaiting_operation) {
            bulk.advance(lifecycle, attempts, now);
        }
        if bulk.remaining.is_empty() {
            return self.answers.extend(ticket.map(|ticket| (ticket, bulk.applied)));
        }
        self.last_number = bulk.number;
        lifecycle.out.change(Change::BulkOperation(BulkOperation {
            number: bulk.number,
            operation,
            ranges: ranges(&bulk.remaining),
        }));
        lifecycle.awaiting_operation |= &bulk.remaining;
        self.pending.push_back(bulk);
    }

    pub fn step(&mut self, lifecycle: &mut Lifecycle, attempts: &Attempts, now: Now) {
        let Some(mut bulk) = self.pending.pop_front() else { return };
        let reached = bulk.advance(lifecycle, attempts, now);
        for &id in &reached {
            if !self.pending.iter().any(|later| later.remaining.contains(id.0)) {
                lifecycle.awaiting_operation.remove(id.0);
                lifecycle.unsettle(id);
            }
        }
        if bulk.remaining.is_empty() {
            lifecycle.out.change(Change::RemoveBulkOperation(bulk.number));
            self.answers.extend(bulk.ticket.map(|ticket| (ticket, bulk.applied)));
        } else {
            lifecycle.out.changes.extend(reached.last().map(|last| Change::BulkCursor(bulk.number, *last)));
            self.pending.push_front(bulk);
        }
    }

    pub fn answer(&mut self, lifecycle: &mut Lifecycle) {
        if lifecycle.is_settled() {
            lifecycle
                .out
                .actions
                .extend(self.answers.drain(..).map(|(ticket, applied)| Action::Applied(ticket, Ok(applied))));
        }
    }
}

/// The states that an operation applies to.
fn states(operation: Operation) -> &'static [State] {
    use State::*;
    match operation {
        Operation::Cancel => &[Waiting, Queued, Held, Running, Paused, Blocked],
        Operation::Retry => &[Failed, Cancelled],
        Operation::Hold => &[Waiting, Queued, Blocked],
        Operation::Release => &[Held],
        Operation::Remove => &[Waiting, Queued, Held, Blocked, Succeeded, Failed, Cancelled],
    }
}

/// Returns whether the operation applied to the task as it is now, or nothing if a removal needs another step.
pub fn apply(operation: Operation, id: Id, lifecycle: &mut Lifecycle, attempts: &Attempts, now: Now) -> Option<bool> {
    let Some(state) = lifecycle.tasks.state(id).filter(|state| states(operation).contains(state)) else {
        return Some(false);
    };
    match operation {
        Operation::Cancel if state.is_active() => attempts.cancel(id, lifecycle, now),
        Operation::Cancel => lifecycle.enter(id, State::Cancelled, now),
        Operation::Retry if lifecycle.progress(id).has_lost_dependency() => return Some(false),
        Operation::Retry => lifecycle.revive(id, now),
        Operation::Hold => lifecycle.enter(id, State::Held, now),
        Operation::Release => {
            lifecycle.enter(id, State::Waiting, now);
            lifecycle.unsettle(id);
        }
        // It has to stay for now, but it must not run.
        Operation::Remove if lifecycle.is_pinned(id) => {
            if !state.has_ended() {
                lifecycle.enter(id, State::Cancelled, now);
            }
            return Some(false);
        }
        Operation::Remove => return removal::remove(id, lifecycle, now).then_some(true),
    }
    Some(true)
}

/// The tasks that an operation is for. A filter may match none, but ids to which the operation cannot apply are refused.
pub fn targets(
    caller: &Caller,
    operation: Operation,
    selection: &Selection,
    lifecycle: &Lifecycle,
) -> Result<RoaringTreemap, Refusal> {
    let mut selection = selection.scoped(caller, |id| lifecycle.tasks.owner(id))?;
    let only_ids =
        !selection.ids.is_empty() && selection == Selection { ids: selection.ids.clone(), ..Selection::default() };
    selection.fill_states(operation);
    let (_, found) = lifecycle.tasks.select(&selection);
    selection.states.retain(|state| states(operation).contains(state));
    let targets =
        if selection.states.is_empty() { RoaringTreemap::new() } else { lifecycle.tasks.select(&selection).0 };

    // Releasing a task that does not fit would only hold it again.
    if let (Operation::Release, [id]) = (operation, &selection.ids[..])
        && let Some(entry) = lifecycle.tasks.get(*id).filter(|_| !targets.is_empty())
        && let Err(fault) = lifecycle.planner.fits(&entry.owner, &entry.requirements)
    {
        return Err(Refusal::new(Code::Unfit, format!("task {id} {fault}; edit it, or raise the budget")));
    }
    if operation == Operation::Retry
        && only_ids
        && let Some(first) = targets.min()
        && targets.iter().all(|id| lifecycle.progress(Id(id)).has_lost_dependency())
    {
        let fault = "depends on a task that was removed without having succeeded";
        let advice = format!("to run it all the same, first use `duly edit {first}` with `--after` or `--no-after`");
        return Err(Refusal::new(Code::Conflict, format!("task {first} {fault}; {advice}")));
    }
    let subject = match selection.ids[..] {
        [id] if lifecycle.tasks.job(id).is_some() => format!("job {id} has {found}"),
        [id] => format!("task {id} is {}", found.summary()),
        _ => format!("these are {found}"),
    };
    let active = found[State::Running] + found[State::Paused] > 0;
    let advice = match operation {
        _ if !only_ids => return Ok(targets),
        Operation::Remove if active => "cancel what is running before removing it",
        _ if !targets.is_empty() => return Ok(targets),
        Operation::Cancel if found[State::Cancelled] == 0 => "there is nothing to cancel",
        Operation::Retry if found[State::Blocked] > 0 => "retry the failed task that `duly why` names",
        Operation::Retry => "only what failed or was cancelled can be retried",
        Operation::Hold if found[State::Held] == 0 => "only what has not started can be held",
        Operation::Release => "only what is held can be released",
        _ => return Ok(targets),
    };
    Err(Refusal::new(Code::Conflict, format!("{subject}; {advice}")))
}

fn ranges(ids: &RoaringTreemap) -> Vec<(Id, Id)> {
    let mut ranges: Vec<(Id, Id)> = Vec::new();
    for id in ids {
        match ranges.last_mut() {
            Some((_, last)) if last.0 + 1 == id => last.0 = id,
            _ => ranges.push((Id(id), Id(id))),
        }
    }
    ranges
}
