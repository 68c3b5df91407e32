//! The table of every kept task and job, and the indexes that make counting and listing cheap.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Range, RangeInclusive},
    sync::Arc,
};

use roaring::RoaringTreemap;
use rustc_hash::FxHashSet;

use super::id_map::IdMap;
use crate::model::{
    Counts, Duration, HistoryKey, Id, Job, Owner, Progress, Queue, Requirements, Selection, State, SteadyTime,
    TaskHeader,
};

pub struct TaskEntry {
    pub owner: Owner,
    pub requirements: Arc<Requirements>,
    pub history_key: HistoryKey,
    pub path: Duration,
    pub progress: Progress,
    pub periodic: bool,
    /// How far its id is past its job's; zero outside a job.
    place: u32,
}

impl TaskEntry {
    pub fn job(&self, id: Id) -> Option<Id> {
        (self.place > 0).then(|| Id(id.0 - u64::from(self.place)))
    }
}

pub struct JobEntry {
    pub job: Job,
    pub counts: Counts,
    /// Some of its tasks are not in the table yet.
    pub filling: bool,
    /// When the last of its tasks to end did.
    latest_end: SteadyTime,
    /// When the last of them would have ended, had none been delayed.
    pub undelayed_end: SteadyTime,
}

impl JobEntry {
    pub fn ended(&self) -> Option<SteadyTime> {
        (!self.filling && self.counts.unfinished() == 0).then_some(self.latest_end)
    }
}

#[derive(Default)]
pub struct OwnerTasks {
    pub tasks: RoaringTreemap,
    pub unfinished: u64,
}

#[derive(Default)]
pub struct Tasks {
    entries: IdMap<TaskEntry>,
    pub jobs: BTreeMap<Id, JobEntry>,
    pub owners: BTreeMap<Owner, OwnerTasks>,
    /// Jobs, and tasks outside a job, by when they ended.
    pub ended: BTreeSet<(SteadyTime, Id)>,
    pub counts: Counts,
    cells: [[RoaringTreemap; State::ALL.len()]; Queue::ALL.len()],
    late: RoaringTreemap,
    requirements: FxHashSet<Arc<Requirements>>,
}

impl Tasks {
    pub fn get(&self, id: Id) -> Option<&TaskEntry> {
        self.entries.get(id)
    }

    pub fn state(&self, id: Id) -> Option<State> {
        self.get(id).map(|entry| entry.progress.state)
    }

    /// A job that has been accepted whole.
    pub fn job(&self, id: Id) -> Option<&JobEntry> {
        self.jobs.get(&id).filter(|entry| !entry.filling)
    }

    pub fn owner(&self, id: Id) -> Option<&Owner> {
        self.get(id).map(|entry| &entry.owner).or(self.job(id).map(|entry| &entry.job.owner))
    }

    /// The id of a task's job. Any other id is a submission in itself.
    pub fn submission(&self, id: Id) -> Id {
        self.get(id).and_then(|entry| entry.job(id)).unwrap_or(id)
    }

    /// An id and, for a job, the ids that its tasks were given.
    pub fn span(&self, id: Id) -> RangeInclusive<u64> {
        id.0..=id.0 + self.jobs.get(&id).map_or(0, |entry| u64::from(entry.job.size))
    }

    /// The ids that a job's tasks were given. Empty for any other id.
    pub fn members(&self, id: Id) -> Range<u64> {
        id.0 + 1..self.span(id).end() + 1
    }

    /// A job's tasks in this state. Nothing for any other id.
    pub fn of_job(&self, job: Id, state: State) -> impl Iterator<Item = Id> + use<> {
        let has_some = self.jobs.get(&job).is_some_and(|entry| entry.counts[state] > 0);
        let select = || self.select(&Selection { ids: vec![job], states: vec![state], ..Selection::default() }).0;
        has_some.then(select).into_iter().flatten().map(Id)
    }

    /// When a task or a job ended, if it has.
    pub fn ended_at(&self, id: Id) -> Option<SteadyTime> {
        match self.get(id) {
            Some(entry) => entry.progress.state.has_ended().then_some(entry.progress.since),
            None => self.jobs.get(&id)?.ended(),
        }
    }

    pub fn cell(&self, queue: Queue, state: State) -> &RoaringTreemap {
        &self.cells[queue as usize][state as usize]
    }

    /// It counts as being filled until `filled` is called.
    pub fn add_job(&mut self, job: Job) {
        let (counts, time) = (Counts::default(), job.submitted.steady);
        self.jobs.insert(job.id, JobEntry { job, counts, filling: true, latest_end: time, undelayed_end: time });
    }

    pub fn filled(&mut self, job: Id) {
        self.with_job(job, |entry| entry.filling = false);
    }

    pub fn remove_job(&mut self, job: Id) {
        if let Some(time) = self.jobs.remove(&job).and_then(|entry| entry.ended()) {
            self.ended.remove(&(time, job));
        }
    }

    /// Adds or overwrites an entry, but leaves it out of the indexes.
    pub fn put(&mut self, header: &TaskHeader, progress: Progress) {
        let owner = match self.owners.get_key_value(&header.owner) {
            Some((shared, _)) => shared.clone(),
            None => self.owners.entry(header.owner.clone()).insert_entry(OwnerTasks::default()).key().clone(),
        };
        let requirements = self.intern(&header.requirements);
        let place = header.job.map_or(0, |job| (header.id.0 - job.0) as u32);
        let TaskHeader { history_key, path, periodic, .. } = *header;
        self.entries.insert(header.id, TaskEntry { owner, requirements, history_key, path, progress, periodic, place });
    }

    fn intern(&mut self, requirements: &Arc<Requirements>) -> Arc<Requirements> {
        if let Some(shared) = self.requirements.get(requirements) {
            return shared.clone();
        }
        if self.requirements.len() == self.requirements.capacity() {
            self.requirements.retain(|requirements| Arc::strong_count(requirements) > 1);
            self.requirements.reserve(self.requirements.len());
        }
        // A copy of its own, so that the count of references counts tasks.
        let shared = Arc::new(Requirements::clone(requirements));
        self.requirements.insert(shared.clone());
        shared
    }

    /// Takes out an entry that is not in the indexes.
    pub fn discard(&mut self, id: Id) -> Option<TaskEntry> {
        self.entries.remove(id)
    }

    pub fn ids(&self) -> Vec<Id> {
        self.entries.ids()
    }

    /// Enters a task in the indexes.
    pub fn index(&mut self, id: Id) {
        let entry = &self.entries[id];
        self.owners.get_mut(&entry.owner).expect("`put` adds the owner").tasks.insert(id.0);
        self.reindex(id, None, Some(entry.progress));
    }

    pub fn update(&mut self, id: Id, progress: Progress) {
        let old = std::mem::replace(&mut self.entries[id].progress, progress);
        self.reindex(id, Some(old), Some(progress));
    }

    pub fn remove(&mut self, id: Id) -> TaskEntry {
        self.reindex(id, Some(self.entries[id].progress), None);
        let entry = self.discard(id).expect("it was just read");
        self.owners.get_mut(&entry.owner).expect("`put` adds the owner").tasks.remove(id.0);
        entry
    }

    fn reindex(&mut self, id: Id, old: Option<Progress>, new: Option<Progress>) {
        let entry = &self.entries[id];
        let job = entry.job(id);
        let recount = |counts: &mut Counts| {
            old.inspect(|old| counts.0[old.state as usize] -= 1);
            new.inspect(|new| counts.0[new.state as usize] += 1);
        };
        recount(&mut self.counts);
        old.inspect(|old| _ = self.cells[old.queue as usize][old.state as usize].remove(id.0));
        new.inspect(|new| _ = self.cells[new.queue as usize][new.state as usize].insert(id.0));

        let [was_late, is_late] = [old, new].map(|progress| progress.is_some_and(|progress| progress.late));
        if was_late != is_late {
            _ = if is_late { self.late.insert(id.0) } else { self.late.remove(id.0) };
        }
        let [was_open, is_open] = [old, new].map(|progress| progress.is_some_and(|p| !p.state.has_ended()));
        if was_open != is_open {
            let unfinished = &mut self.owners.get_mut(&entry.owner).expect("`put` adds the owner").unfinished;
            *unfinished = *unfinished + u64::from(is_open) - u64::from(was_open);
        }
        let [old_end, new_end] = [old, new].map(|progress| progress.filter(|p| p.state.has_ended()).map(|p| p.since));
        match job {
            None => self.move_end(id, old_end, new_end),
            Some(job) => self.with_job(job, |entry| {
                recount(&mut entry.counts);
                if let Some((end, progress)) = new_end.zip(new) {
                    entry.latest_end = entry.latest_end.max(end);
                    entry.undelayed_end = entry.undelayed_end.max(end - progress.delay);
                }
            }),
        }
    }

    fn with_job(&mut self, job: Id, change: impl FnOnce(&mut JobEntry)) {
        let entry = self.jobs.get_mut(&job).expect("a job is added before its tasks, and removed after them");
        let old = entry.ended();
        change(entry);
        let new = entry.ended();
        self.move_end(job, old, new);
    }

    fn move_end(&mut self, id: Id, old: Option<SteadyTime>, new: Option<SteadyTime>) {
        if old != new {
            old.inspect(|time| _ = self.ended.remove(&(*time, id)));
            self.ended.extend(new.map(|time| (time, id)));
        }
    }

    /// The tasks that match, and their number in each state. Ids that are not known match nothing.
    pub fn select(&self, selection: &Selection) -> (RoaringTreemap, Counts) {
        let mut named = RoaringTreemap::new();
        for id in &selection.ids {
            match self.jobs.get(id) {
                Some(entry) => _ = named.insert_range(entry.job.tasks()),
                None => _ = named.insert(id.0),
            }
        }
        let nothing = RoaringTreemap::new();
        let owned = selection.owner.as_ref().map(|owner| self.owners.get(owner).map_or(&nothing, |owned| &owned.tasks));
        let filters = [(!selection.ids.is_empty()).then_some(&named), selection.late.then_some(&self.late), owned];

        let (mut matching, mut counts) = (RoaringTreemap::new(), Counts::default());
        for queue in Queue::ALL.into_iter().filter(|q| selection.queues.is_empty() || selection.queues.contains(q)) {
            for state in State::ALL.into_iter().filter(|s| selection.states.is_empty() || selection.states.contains(s))
            {
                let mut filters = filters.iter().flatten();
                let cell = self.cell(queue, state);
                let first = filters.next().map_or_else(|| cell.clone(), |filter| *filter & cell);
                let part = filters.fold(first, |part, filter| part & *filter);
                counts.0[state as usize] += part.len();
                matching |= part;
            }
        }
        (matching, counts)
    }
}
