//! Accepting or refusing submissions: keys, limits, budgets and dependencies on earlier tasks.

use std::{
    collections::{VecDeque, btree_map::Entry},
    ops::RangeInclusive,
};

use itertools::Itertools;

use super::{
    CHUNK,
    delays::Delays,
    edit::overwrite,
    keys::Keys,
    lifecycle::Lifecycle,
    output::{Accepted, Action, Ticket},
    staging::{Earlier, Staging},
};
use crate::model::{
    Change, Code, Id, Key, MAX_DEPENDENCIES, Now, Owner, Refusal, Selection, Settings, State, Submission, Target,
};

#[derive(Default)]
pub struct Intake {
    pub keys: Keys,
    last_id: Id,
    /// Large jobs, which take turns.
    stagings: VecDeque<Staging>,
    /// Jobs that a crash left unpublished, each with the records still to be removed.
    debris: Vec<(Id, RangeInclusive<u64>)>,
}

pub struct Receipt {
    pub id: Id,
    /// A job that this one replaces, and that is now to be removed.
    pub superseded: Option<Id>,
}

impl Intake {
    pub fn restore_last_id(&mut self, id: Id) {
        self.last_id = id;
    }

    /// Part of recovery. Returns the jobs that are dropped.
    pub fn drop_unpublished(&mut self, life: &mut Lifecycle) -> Vec<Id> {
        let unpublished = life.tasks.jobs.values().filter(|entry| !entry.job.published);
        self.debris = unpublished.map(|entry| (entry.job.id, entry.job.tasks())).collect();
        for (job, tasks) in self.debris.clone() {
            life.tasks.remove_job(job);
            for id in tasks.map(Id) {
                life.tasks.discard(id);
                life.graph.forget(id);
                life.timers.forget(id);
            }
        }
        let dropped: Vec<_> = self.debris.iter().map(|(job, _)| *job).collect();
        self.keys.revoke(&dropped, life);
        dropped
    }

    /// The ids that were given out and are no task's now, as inclusive ranges.
    pub fn gone(&self, life: &Lifecycle) -> Vec<(Id, Id)> {
        let kept = life.tasks.select(&Selection::default()).0 | &life.pinned;
        let edges = [0].into_iter().chain(&kept).chain([self.last_id.0 + 1]).tuple_windows();
        edges
            .filter(|(before, after)| before + 1 < *after)
            .map(|(before, after)| (Id(before + 1), Id(after - 1)))
            .collect()
    }

    pub fn is_busy(&self) -> bool {
        !self.stagings.is_empty() || !self.debris.is_empty()
    }

    pub fn step(&mut self, life: &mut Lifecycle, now: Now) {
        if let Some(mut staging) = self.stagings.pop_front() {
            if staging.step(life, now) {
                life.pinned.clear();
                self.stagings.iter().for_each(|staging| staging.pin(life));
            } else {
                self.stagings.push_back(staging);
            }
        }
        if let Some((job, tasks)) = self.debris.last_mut() {
            life.out.changes.extend(tasks.take(CHUNK).map(|id| Change::RemoveTask(Id(id))));
            if RangeInclusive::is_empty(tasks) {
                life.out.change(Change::RemoveJob(*job));
                self.debris.pop();
            }
        }
    }

    /// Unless it is refused, the ticket is answered once the submission is all in.
    pub fn submit(
        &mut self,
        ticket: Option<Ticket>,
        submission: Submission,
        settings: &Settings,
        life: &mut Lifecycle,
        now: Now,
    ) -> Result<Receipt, Refusal> {
        let known = submission.keys.iter().find_map(|digest| self.keys.get(*digest, &life.tasks, now));
        let replaceable = known.filter(|key| submission.replace && is_unstarted(key, &submission, life));
        match (known, replaceable) {
            (_, Some(key @ Key { size: None, .. })) => {
                overwrite(key.id, now, &submission, life, now)?;
                if life.tasks.state(key.id) == Some(State::Cancelled) {
                    life.revive(key.id, now);
                }
                let key = Key { fingerprint: submission.fingerprint, ..key };
                self.keys.insert(key);
                life.out.change(Change::Key(key));
                Ok(self.answer_matched(ticket, key, life))
            }
            (Some(key), None) if key.fingerprint == submission.fingerprint => {
                Ok(self.answer_matched(ticket, key, life))
            }
            (Some(key), None) => Err(key_conflict(key.id, submission.replace)),
            _ => {
                let id = self.accept(ticket, submission, settings, life, now)?;
                Ok(Receipt { id, superseded: replaceable.map(|key| key.id) })
            }
        }
    }

    fn answer_matched(&mut self, ticket: Option<Ticket>, Key { id, size, .. }: Key, life: &mut Lifecycle) -> Receipt {
        match self.stagings.iter_mut().find(|staging| staging.id == id) {
            Some(staging) => staging.tickets.extend(ticket.map(|ticket| (ticket, false))),
            None => {
                let answer = |ticket| Action::Submitted(ticket, Ok(Accepted { id, size, created: false }));
                life.out.actions.extend(ticket.map(answer));
            }
        }
        Receipt { id, superseded: None }
    }

    fn accept(
        &mut self,
        ticket: Option<Ticket>,
        submission: Submission,
        settings: &Settings,
        life: &mut Lifecycle,
        now: Now,
    ) -> Result<Id, Refusal> {
        // What is imported was accepted once, and is held if it does not fit here.
        if submission.import.is_none() {
            self.check_limits(&submission, settings, life)?;
            check_fit(&submission, life)?;
        }
        let earlier = earlier(&submission, life, now)?;

        let id = Id(self.last_id.0 + 1).max(submission.import.as_ref().map_or(Id(0), |import| import.id));
        let mut staging = Staging::new(id, submission, earlier, life, now);
        self.last_id = Id(id.0 + u64::from(staging.size().unwrap_or(0)));
        life.out.change(Change::LastId(self.last_id));
        for key in (0..).map_while(|index| staging.key(index, now)) {
            self.keys.insert(key);
        }
        staging.tickets.extend(ticket.map(|ticket| (ticket, true)));
        if !staging.step(life, now) {
            staging.pin(life);
            self.stagings.push_back(staging);
        }
        Ok(id)
    }

    fn check_limits(&self, submission: &Submission, settings: &Settings, life: &Lifecycle) -> Result<(), Refusal> {
        let owner = &submission.owner;
        let coming = |whose: Option<&Owner>| {
            let staged = self.stagings.iter().filter(|staging| whose.is_none_or(|o| *o == staging.submission.owner));
            staged.map(Staging::outstanding).sum::<u64>() + submission.tasks.len() as u64
        };
        let refusal = |total, limit: String| {
            let message = format!("this would make {total} unfinished tasks, over the limit of {limit}");
            Err(Refusal::new(Code::TooMany, message))
        };
        let total = life.tasks.counts.unfinished() + coming(None);
        let own = life.tasks.owners.get(owner).map_or(0, |owned| owned.unfinished) + coming(Some(owner));
        // One owner who fills the queue must not lock the others out.
        if total > settings.max_tasks && own > settings.max_tasks / 100 {
            return refusal(total, format!("{} (`max_tasks`)", settings.max_tasks));
        }
        match settings.tier(owner).max_tasks {
            Some(limit) if own > limit => refusal(own, format!("{limit} (`max_tasks` in the tier of {owner})")),
            _ => Ok(()),
        }
    }
}

fn is_unstarted(key: &Key, submission: &Submission, life: &Lifecycle) -> bool {
    let fresh = |id| life.tasks.get(id).map(|entry| entry.progress.attempts == 0);
    match life.tasks.job(key.id) {
        Some(entry) => submission.job.is_some() && entry.job.tasks().all(|id| fresh(Id(id)) != Some(false)),
        None => submission.job.is_none() && fresh(key.id) == Some(true),
    }
}

fn key_conflict(id: Id, replace: bool) -> Refusal {
    let advice = match replace {
        true => "it can no longer be replaced, so use another key",
        false => "use another key, or --replace if it has not started",
    };
    let message = format!("the key stands for {id}, which has another command, stdin, cwd or env; {advice}");
    Refusal::new(Code::Conflict, message)
}

pub fn check_fit(submission: &Submission, life: &Lifecycle) -> Result<(), Refusal> {
    submission.terms.iter().try_for_each(|(terms, index)| {
        let refusal = |fault| Refusal::new(Code::Unfit, format!("{} {fault}", submission.label(*index))).at(*index);
        life.policy.fits(&submission.owner, terms).map_err(refusal)
    })
}

fn earlier(submission: &Submission, life: &Lifecycle, now: Now) -> Result<Earlier, Refusal> {
    let (mut earlier, mut delays, mut total) = (Earlier::new(), Delays::new(life, now.steady), 0);
    for (index, draft) in submission.tasks.iter().enumerate() {
        for (target, _) in &draft.after {
            let Target::Earlier(id) = *target else { continue };
            total += match earlier.entry(id) {
                Entry::Occupied(tasks) => tasks.get().len(),
                Entry::Vacant(place) => {
                    check_dependency(id, submission, index, life)?;
                    place.insert(delays.of(id)).len()
                }
            };
            if total > MAX_DEPENDENCIES {
                let message = format!(
                    "counting each task of the jobs that it is after, the job is over the limit of {MAX_DEPENDENCIES} dependencies"
                );
                return Err(Refusal::new(Code::TooLarge, message));
            }
        }
    }
    Ok(earlier)
}

/// Whether the submission's task at `index` may wait for `id`.
pub fn check_dependency(id: Id, submission: &Submission, index: usize, life: &Lifecycle) -> Result<(), Refusal> {
    let (code, fault) = match life.tasks.owner(id) {
        None => (Code::NotFound, "and there is no such task or job".into()),
        // It would pass its tolerance on, and so change another's task.
        Some(owner) if *owner != submission.owner => (Code::Forbidden, format!("which is {owner}'s")),
        Some(_) => return Ok(()),
    };
    Err(Refusal::new(code, format!("{} depends on {id}, {fault}", submission.label(index))).at(index))
}
