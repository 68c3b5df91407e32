//! Cancel, retry, hold, release and remove. A large order is recorded, and then carried out a chunk at a time.

use std::collections::VecDeque;

use roaring::RoaringTreemap;

use super::{
    attempts::Attempts,
    budget::Budget,
    lifecycle::Lifecycle,
    output::{Action, Ticket},
    removal,
};
use crate::model::{Caller, Change, Code, Id, Now, Order, Refusal, Selection, State, Verb};

#[derive(Default)]
pub struct Orders {
    last_number: u64,
    pending: VecDeque<Pending>,
    /// Done, and answered once their effects have spread through the graph.
    answers: Vec<(Ticket, u64)>,
}

struct Pending {
    number: u64,
    verb: Verb,
    remaining: RoaringTreemap,
    ticket: Option<Ticket>,
    applied: u64,
}

impl Pending {
    /// One bounded step. Returns the tasks that it is done with.
    fn advance(&mut self, life: &mut Lifecycle, attempts: &Attempts, now: Now) -> Vec<Id> {
        let (mut budget, mut reached) = (Budget::new(&life.graph), Vec::new());
        for id in self.remaining.iter().map(Id) {
            let applied = budget.take(&life.graph).then(|| apply(self.verb, id, life, attempts, now));
            let Some(applied) = applied.flatten() else { break };
            self.applied += u64::from(applied);
            reached.push(id);
        }
        self.remaining.remove_range(..=reached.last().map_or(0, |last| last.0));
        reached
    }
}

impl Orders {
    pub fn restore(&mut self, order: Order, cursor: Option<Id>, life: &mut Lifecycle) {
        let mut remaining = RoaringTreemap::new();
        for (first, last) in order.ranges {
            remaining.insert_range(first.0..=last.0);
        }
        remaining.remove_range(..=cursor.unwrap_or_default().0);
        life.ordered |= &remaining;
        self.last_number = self.last_number.max(order.number);
        let place = self.pending.partition_point(|pending| pending.number < order.number);
        let pending = Pending { number: order.number, verb: order.verb, remaining, ticket: None, applied: 0 };
        self.pending.insert(place, pending);
    }

    pub fn is_busy(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn begin(
        &mut self,
        ticket: Option<Ticket>,
        verb: Verb,
        targets: RoaringTreemap,
        life: &mut Lifecycle,
        attempts: &Attempts,
        now: Now,
    ) {
        let mut order = Pending { number: self.last_number + 1, verb, remaining: targets, ticket, applied: 0 };
        // An order on tasks that an earlier one has yet to reach waits its turn.
        if order.remaining.is_disjoint(&life.ordered) {
            order.advance(life, attempts, now);
        }
        if order.remaining.is_empty() {
            return self.answers.extend(ticket.map(|ticket| (ticket, order.applied)));
        }
        self.last_number = order.number;
        life.out.change(Change::Order(Order { number: order.number, verb, ranges: ranges(&order.remaining) }));
        life.ordered |= &order.remaining;
        self.pending.push_back(order);
    }

    pub fn step(&mut self, life: &mut Lifecycle, attempts: &Attempts, now: Now) {
        let Some(mut order) = self.pending.pop_front() else { return };
        let reached = order.advance(life, attempts, now);
        for &id in &reached {
            if !self.pending.iter().any(|later| later.remaining.contains(id.0)) {
                life.ordered.remove(id.0);
                life.unsettle(id);
            }
        }
        if order.remaining.is_empty() {
            life.out.change(Change::RemoveOrder(order.number));
            self.answers.extend(order.ticket.map(|ticket| (ticket, order.applied)));
        } else {
            life.out.changes.extend(reached.last().map(|last| Change::OrderCursor(order.number, *last)));
            self.pending.push_front(order);
        }
    }

    pub fn answer(&mut self, life: &mut Lifecycle) {
        if life.is_settled() {
            life.out
                .actions
                .extend(self.answers.drain(..).map(|(ticket, applied)| Action::Ordered(ticket, Ok(applied))));
        }
    }
}

/// The states that a verb applies to.
fn states(verb: Verb) -> &'static [State] {
    use State::*;
    match verb {
        Verb::Cancel => &[Waiting, Queued, Held, Running, Paused, Blocked],
        Verb::Retry => &[Failed, Cancelled],
        Verb::Hold => &[Waiting, Queued, Blocked],
        Verb::Release => &[Held],
        Verb::Remove => &[Waiting, Queued, Held, Blocked, Succeeded, Failed, Cancelled],
    }
}

/// Returns whether the verb applied to the task as it is now, or nothing if a removal needs another step.
pub fn apply(verb: Verb, id: Id, life: &mut Lifecycle, attempts: &Attempts, now: Now) -> Option<bool> {
    let Some(state) = life.tasks.state(id).filter(|state| states(verb).contains(state)) else { return Some(false) };
    match verb {
        Verb::Cancel if state.is_active() => attempts.cancel(id, life),
        Verb::Cancel => life.enter(id, State::Cancelled, now),
        Verb::Retry if life.progress(id).has_lost_dependency() => return Some(false),
        Verb::Retry => life.revive(id, now),
        Verb::Hold => life.enter(id, State::Held, now),
        Verb::Release => {
            life.enter(id, State::Waiting, now);
            life.unsettle(id);
        }
        // It has to stay for now, but it must not run.
        Verb::Remove if life.is_pinned(id) => {
            if !state.has_ended() {
                life.enter(id, State::Cancelled, now);
            }
            return Some(false);
        }
        Verb::Remove => return removal::remove(id, life, now).then_some(true),
    }
    Some(true)
}

/// The tasks that an order is for. A filter may match none, but ids to which the verb cannot apply are refused.
pub fn targets(
    caller: &Caller,
    verb: Verb,
    selection: &Selection,
    life: &Lifecycle,
) -> Result<RoaringTreemap, Refusal> {
    let mut selection = selection.scoped(caller, |id| life.tasks.owner(id))?;
    let only_ids =
        !selection.ids.is_empty() && selection == Selection { ids: selection.ids.clone(), ..Selection::default() };
    selection.fill_states(verb);
    let (_, found) = life.tasks.select(&selection);
    selection.states.retain(|state| states(verb).contains(state));
    let targets = if selection.states.is_empty() { RoaringTreemap::new() } else { life.tasks.select(&selection).0 };

    // It would only be held again.
    if let (Verb::Release, [id]) = (verb, &selection.ids[..])
        && let Some(entry) = life.tasks.get(*id).filter(|_| !targets.is_empty())
        && let Err(fault) = life.policy.fits(&entry.owner, &entry.terms)
    {
        return Err(Refusal::new(Code::Unfit, format!("task {id} {fault}; edit it, or raise the budget")));
    }
    if verb == Verb::Retry
        && only_ids
        && let Some(first) = targets.min()
        && targets.iter().all(|id| life.progress(Id(id)).has_lost_dependency())
    {
        let fault = "depends on a task that was removed without having succeeded";
        let advice = format!("to run it all the same, first use `duly edit {first}` with `--after` or `--no-after`");
        return Err(Refusal::new(Code::Conflict, format!("task {first} {fault}; {advice}")));
    }
    let subject = match selection.ids[..] {
        [id] if life.tasks.job(id).is_some() => format!("job {id} has {found}"),
        [id] => format!("task {id} is {}", found.summary()),
        _ => format!("these are {found}"),
    };
    let active = found[State::Running] + found[State::Paused] > 0;
    let advice = match verb {
        _ if !only_ids => return Ok(targets),
        Verb::Remove if active => "cancel what is running before removing it",
        _ if !targets.is_empty() => return Ok(targets),
        Verb::Cancel if found[State::Cancelled] == 0 => "there is nothing to cancel",
        Verb::Retry if found[State::Blocked] > 0 => "retry the failed task that `duly why` names",
        Verb::Retry => "only what failed or was cancelled can be retried",
        Verb::Hold if found[State::Held] == 0 => "only what has not started can be held",
        Verb::Release => "only what is held can be released",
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
