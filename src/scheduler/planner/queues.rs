//! The queued tasks, in groups of like ones. Every index holds only the first task of each group, so nothing here
//! costs more with a million tasks than with a hundred.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::BuildHasher,
    ops::{Index, Range},
    sync::Arc,
};

use priority_queue::PriorityQueue;
use rustc_hash::FxBuildHasher;

use super::{
    aging,
    constants::UNKNOWN_RUN_TIME,
    group::{GroupId, GroupKey, Head, Queued, SortKey},
    locks::Locks,
    rank::Urgency,
    workload::Workloads,
};
use crate::{
    model::{Cpus, Duration, Id, Settings, Size, SteadyTime},
    scheduler::{
        capacity::{shares::AccountId, toggle},
        state::id_map::IdMap,
    },
};

#[derive(Debug)]
pub struct Group {
    pub key: GroupKey,
    pub tasks: BTreeSet<SortKey>,
    /// The CPUs at which each of its tasks counts as work.
    pub width: Cpus,
}

/// Orders groups so that one refusal rules out a whole run of them: those of one class that are at least as large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SizeKey {
    /// A hash of what, apart from size, decides whether its tasks can start.
    pub class: u64,
    pub cpus: Cpus,
    pub memory: Size,
    pub group: GroupId,
}

/// One owner's groups that are not waiting for a lock.
#[derive(Debug, Default)]
pub struct OwnerQueue {
    tasks: usize,
    pub by_urgency: [BTreeSet<Head>; Urgency::COUNT],
}

#[derive(Default)]
pub struct Queues {
    settings: Arc<Settings>,
    tasks: IdMap<Queued>,
    groups: Vec<Option<Group>>,
    vacant: Vec<GroupId>,
    /// Users choose the keys, so they get a hash that cannot be made to collide.
    ids: HashMap<GroupKey, GroupId>,
    /// The group that was last added to, since tasks come in runs of like ones.
    recent: GroupId,
    /// The most CPUs that a node has had, which is what `cpus = "all"` counts at.
    widest: Cpus,
    pub counts: [usize; Urgency::COUNT],
    pub owners: BTreeMap<AccountId, OwnerQueue>,
    pub by_size: BTreeSet<SizeKey>,
    /// When the aging pass has next to look at each group.
    pub timers: PriorityQueue<GroupId, Reverse<(SteadyTime, Id)>, FxBuildHasher>,
    /// From when each group can be starved.
    pub by_starvation: BTreeSet<(SteadyTime, GroupId)>,
    pub locks: Locks,
    pub workloads: Workloads,
}

impl Queues {
    pub fn get(&self, id: Id) -> Option<&Queued> {
        self.tasks.get(id)
    }

    pub fn group_of(&self, id: Id) -> &Group {
        &self[self[id].group]
    }

    pub fn is_due(&self, id: Id) -> bool {
        self.get(id).is_some_and(|task| self[task.group].key.urgency.is_due())
    }

    pub fn group_ids(&self) -> Range<GroupId> {
        0..self.groups.len() as GroupId
    }

    pub fn head(&self, group: GroupId) -> Option<Head> {
        let Group { key, tasks, width } = self.groups.get(group as usize)?.as_ref()?;
        let first = *tasks.first()?;
        let run = Some(self[first.id()].estimate).filter(|run| *run > Duration::ZERO).unwrap_or(UNKNOWN_RUN_TIME);
        Some(Head::new(group, key, first, run.scaled(width.count())))
    }

    pub fn insert(&mut self, id: Id, mut task: Queued, key: GroupKey) {
        let (sort_key, estimate) = (key.sort_key(id, &task), task.estimate);
        self.counts[key.urgency as usize] += 1;
        self.owners.entry(key.account).or_default().tasks += 1;
        task.group = self.group_for(key);
        let group = task.group;
        self.tasks.insert(id, task);
        self.change(group, sort_key, |Group { key, tasks, width }, workloads| {
            workloads.count(key, *width, sort_key, estimate, 1);
            tasks.insert(sort_key);
        });
    }

    pub fn remove(&mut self, id: Id) -> Option<(Queued, GroupKey)> {
        let task = self.tasks.get(id)?;
        let (group, estimate, key) = (task.group, task.estimate, self[task.group].key.clone());
        let sort_key = key.sort_key(id, task);
        self.change(group, sort_key, |Group { key, tasks, width }, workloads| {
            workloads.count(key, *width, sort_key, estimate, -1);
            tasks.remove(&sort_key);
        });
        if self[group].tasks.is_empty() {
            self.ids.remove(&key);
            self.groups[group as usize] = None;
            self.vacant.push(group);
        }
        self.counts[key.urgency as usize] -= 1;
        let owner = self.owners.get_mut(&key.account).expect("it had a task");
        owner.tasks -= 1;
        if owner.tasks == 0 {
            self.owners.remove(&key.account);
        }
        Some((self.tasks.remove(id)?, key))
    }

    /// Notes that the task's owner has been warned. Returns whether that is news.
    pub fn warn(&mut self, id: Id) -> bool {
        self.tasks.get_mut(id).is_some_and(|task| !std::mem::replace(&mut task.warned, true))
    }

    pub fn note_preemption(&mut self, id: Id, now: SteadyTime) {
        self.tasks.get_mut(id).into_iter().for_each(|task| task.preempted_at = task.preempted_at.min(now));
    }

    pub fn set_lock_holder(&mut self, account: AccountId, names: &[String], id: Id, holds: bool) {
        self.locks.set_holder(account, names, id, holds);
        self.pass_turn(account, names);
    }

    /// Follows a change to the settings, or to the most CPUs that a node has.
    pub fn configure(&mut self, settings: Arc<Settings>, widest: Cpus) {
        let groups = Vec::from_iter(self.group_ids().filter(|group| self.head(*group).is_some()));
        groups.iter().for_each(|group| self.index(*group, false));
        (self.settings, self.widest) = (settings, widest);
        let take_all = |group: &&mut Group| group.key.cpus == Some(Cpus::ALL) && group.width != widest;
        for Group { key, tasks, width } in self.groups.iter_mut().flatten().filter(take_all) {
            for sort_key in tasks.iter() {
                self.workloads.count(key, widest, *sort_key, self.tasks[sort_key.id()].estimate, 1);
                self.workloads.count(key, *width, *sort_key, self.tasks[sort_key.id()].estimate, -1);
            }
            *width = widest;
        }
        groups.iter().for_each(|group| self.index(*group, true));
    }

    pub fn widest(&self) -> Cpus {
        self.widest
    }

    fn group_for(&mut self, key: GroupKey) -> GroupId {
        if self.groups.get(self.recent as usize).and_then(Option::as_ref).is_some_and(|recent| recent.key == key) {
            return self.recent;
        }
        self.recent = *self.ids.entry(key).or_insert_with_key(|key| {
            let group = self.vacant.pop().unwrap_or_else(|| {
                self.groups.push(None);
                self.groups.len() as GroupId - 1
            });
            let width = key.cpus.map_or(Cpus::ONE, |cpus| if cpus == Cpus::ALL { self.widest } else { cpus });
            self.groups[group as usize] = Some(Group { key: key.clone(), tasks: BTreeSet::new(), width });
            group
        });
        self.recent
    }

    /// Adds or removes the task at `sort_key`, and keeps the indexes in step if that gives the group another head.
    fn change(&mut self, group: GroupId, sort_key: SortKey, change: impl FnOnce(&mut Group, &mut Workloads)) {
        let is_head = self[group].tasks.first().is_none_or(|first| sort_key <= *first);
        if is_head {
            self.index(group, false);
        }
        change(self.groups[group as usize].as_mut().expect("it exists"), &mut self.workloads);
        if is_head {
            self.index(group, true);
        }
    }

    fn index(&mut self, group: GroupId, present: bool) {
        let Some(head) = self.head(group) else { return };
        let Group { key, width, .. } = self.groups[group as usize].as_ref().expect("it has a head");
        let (task, account) = (&self.tasks[head.id()], key.account);
        match aging::next_change(key, task, &self.settings).filter(|_| present) {
            Some(time) => _ = self.timers.push(group, Reverse((time, head.id()))),
            None => _ = self.timers.remove(&group),
        }
        aging::starves_from(key, task).inspect(|time| toggle(&mut self.by_starvation, (*time, group), present));
        self.workloads.set_first(group, key, *width, head.key, present);
        if key.requirements().locks.is_empty() {
            return self.offer(head, present);
        }
        let requirements = key.constraints.0.clone();
        self.offer(head, false);
        self.locks.set_waiting(account, &requirements.locks, head, present);
        self.pass_turn(account, &requirements.locks);
    }

    /// Admission sees only a group that could take all of its locks now. After one change to a lock, that can differ
    /// only for the first two in line.
    fn pass_turn(&mut self, account: AccountId, names: &[String]) {
        for head in Vec::from_iter(self.locks.waiting(account, names, 2)) {
            let wanted = &self[head.group].key.requirements().locks;
            let is_first = self.locks.waiting(account, wanted, 1).all(|first| first == head);
            self.offer(head, is_first && self.locks.holders(account, wanted).next().is_none());
        }
    }

    fn offer(&mut self, head: Head, present: bool) {
        let key = &self.groups[head.group as usize].as_ref().expect("it has a head").key;
        let Self { owners, by_size, settings, .. } = self;
        let owner = owners.get_mut(&key.account).expect("it has a task");
        toggle(&mut owner.by_urgency[head.urgency as usize], head, present);
        let requirements = key.requirements();
        let tier = (!settings.tiers.is_empty()).then_some(key.account);
        let class = (key.urgency, &requirements.needs, &requirements.node, &requirements.labels, tier);
        let (cpus, memory) = (key.cpus.unwrap_or(Cpus::ONE), key.memory.unwrap_or_default());
        toggle(by_size, SizeKey { class: FxBuildHasher.hash_one(class), cpus, memory, group: head.group }, present);
    }
}

impl Index<GroupId> for Queues {
    type Output = Group;
    fn index(&self, group: GroupId) -> &Group {
        self.groups[group as usize].as_ref().expect("the group has tasks")
    }
}

impl Index<Id> for Queues {
    type Output = Queued;
    fn index(&self, id: Id) -> &Queued {
        &self.tasks[id]
    }
}
