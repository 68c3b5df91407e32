//! The queued tasks, in groups of one shape, and the indexes over the first task of each group.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::BuildHasher,
    ops::Index,
};

use priority_queue::PriorityQueue;
use rustc_hash::FxBuildHasher;

use super::{
    aging,
    locks::Locks,
    order::{GroupId, Heads, Lane, Place, Rank, Shape, toggle},
    scarce::Scarce,
    shares::AccountId,
    starvation::{Starvation, Wait},
    task::{Queued, is_urgent},
    work::Workload,
};
use crate::{
    model::{Cpus, Id, Settings, Size, SteadyTime},
    scheduler::state::id_map::IdMap,
};

#[derive(Debug)]
pub struct Group {
    pub shape: Shape,
    pub places: BTreeSet<Place>,
    /// The CPUs at which each of its tasks counts as work.
    pub width: Cpus,
}

/// Orders groups so that one refusal rules out a whole run of them: those of one class that are at least as large.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bulk {
    /// A hash of what, apart from size, decides whether its tasks can start.
    pub class: u64,
    pub cpus: Cpus,
    pub memory: Size,
    pub group: GroupId,
}

#[derive(Default)]
pub struct Queues {
    tasks: IdMap<Queued>,
    groups: Vec<Option<Group>>,
    vacant: Vec<GroupId>,
    /// Users choose shapes, so they get a hash that cannot be made to collide.
    shapes: HashMap<Shape, GroupId>,
    /// The group that was last added to, since tasks come in runs of one shape.
    recent: GroupId,
    /// The most CPUs that a node has had.
    widest: Cpus,
    pub owners: BTreeMap<AccountId, Heads>,
    pub bulks: BTreeSet<Bulk>,
    /// The groups by the CPUs that they need at least.
    widths: BTreeSet<(Cpus, GroupId)>,
    /// The deferrable groups by deadline.
    pub deferred: BTreeSet<(SteadyTime, GroupId)>,
    /// The latest deadline among the tasks that the work ahead has promoted, while any is queued.
    pub frontier: Option<SteadyTime>,
    /// When the aging pass has next to look at each group.
    pub timers: PriorityQueue<GroupId, Reverse<(SteadyTime, Id)>, FxBuildHasher>,
    pub locks: Locks,
    pub starvation: Starvation,
    pub workload: Workload,
    pub scarce: Scarce,
}

impl Queues {
    pub fn get(&self, id: Id) -> Option<&Queued> {
        self.tasks.get(id)
    }

    pub fn group(&self, group: GroupId) -> Option<&Group> {
        self.groups.get(group as usize)?.as_ref()
    }

    pub fn group_ids(&self) -> std::ops::Range<GroupId> {
        0..self.groups.len() as GroupId
    }

    pub fn head(&self, group: GroupId) -> Option<Rank> {
        let Group { shape, places, .. } = self.group(group)?;
        Some(Rank::of(shape, group, *places.first()?))
    }

    pub fn narrowest(&self) -> Option<Cpus> {
        self.widths.first().map(|(cpus, _)| *cpus)
    }

    /// A node with this many CPUs is known, which may be after its tasks were queued.
    pub fn widen(&mut self, cpus: Cpus) {
        if cpus <= self.widest {
            return;
        }
        self.widest = cpus;
        for Group { shape, places, width } in
            self.groups.iter_mut().flatten().filter(|group| group.shape.cpus == Some(Cpus::ALL))
        {
            for place in places.iter() {
                let estimate = self.tasks[place.id].estimate;
                self.workload.count(shape, *width, *place, estimate, -1);
                self.workload.count(shape, cpus, *place, estimate, 1);
            }
            *width = cpus;
        }
    }

    pub fn insert(&mut self, id: Id, mut task: Queued, shape: Shape, settings: &Settings) {
        let (place, account) = (shape.place(id, &task), shape.account);
        let group = self.group_for(shape, settings);
        let Group { shape, places, width } = self.groups[group as usize].as_ref().expect("it was just found");
        self.workload.count(shape, *width, place, task.estimate, 1);
        self.scarce.count(shape, place, task.estimate, 1);
        let leads = places.first().is_none_or(|first| place < *first);
        task.group = group;
        self.tasks.insert(id, task);
        self.reorder(group, leads, settings, |places| places.insert(place));
        if leads {
            self.starvation.settle(account);
        }
    }

    /// The caller settles starvation, once the task is back or gone for good.
    fn take(&mut self, id: Id, settings: &Settings) -> Option<(Queued, Shape)> {
        let task = self.tasks.get(id)?;
        let group = task.group;
        let Group { shape, places, width } = self.groups[group as usize].as_ref().expect("a queued task has a group");
        let (place, shape) = (shape.place(id, task), shape.clone());
        self.workload.count(&shape, *width, place, task.estimate, -1);
        self.scarce.count(&shape, place, task.estimate, -1);
        let (leads, last) = (places.first() == Some(&place), places.len() == 1);
        self.reorder(group, leads, settings, |places| places.remove(&place));
        if last {
            self.index_group(group, false, settings);
            self.shapes.remove(&shape);
            self.groups[group as usize] = None;
            self.vacant.push(group);
        }
        Some((self.tasks.remove(id)?, shape))
    }

    pub fn remove(&mut self, id: Id, settings: &Settings) -> Option<(Queued, Shape)> {
        let (task, shape) = self.take(id, settings)?;
        self.starvation.settle(shape.account);
        if self.owners[&shape.account].is_empty() {
            self.owners.remove(&shape.account);
        }
        Some((task, shape))
    }

    /// Moves a task to another group.
    pub fn reshape(&mut self, id: Id, settings: &Settings, change: impl FnOnce(&mut Shape, &Queued)) {
        let Some((task, mut shape)) = self.take(id, settings) else { return };
        let account = shape.account;
        change(&mut shape, &task);
        self.insert(id, task, shape, settings);
        self.starvation.settle(account);
    }

    pub fn warn(&mut self, id: Id) -> bool {
        self.tasks.get_mut(id).is_some_and(|task| !std::mem::replace(&mut task.warned, true))
    }

    /// Follows a change to the settings that timers and classes depend on.
    pub fn configure(&mut self, old: &Settings, new: &Settings) {
        for group in self.group_ids().filter(|group| self.group(*group).is_some()).collect::<Vec<_>>() {
            self.index_group(group, false, old);
            self.index_group(group, true, new);
            self.index_head(group, true, new);
        }
    }

    /// `leads` says whether the change gives the group another first task.
    fn reorder(
        &mut self,
        group: GroupId,
        leads: bool,
        settings: &Settings,
        change: impl FnOnce(&mut BTreeSet<Place>) -> bool,
    ) {
        if leads {
            self.index_head(group, false, settings);
        }
        change(&mut self.groups[group as usize].as_mut().expect("it exists").places);
        if leads {
            self.index_head(group, true, settings);
        }
    }

    fn group_for(&mut self, shape: Shape, settings: &Settings) -> GroupId {
        if self.group(self.recent).is_some_and(|recent| recent.shape == shape) {
            return self.recent;
        }
        self.recent = self.shapes.get(&shape).copied().unwrap_or_else(|| {
            let group = self.vacant.pop().unwrap_or_else(|| {
                self.groups.push(None);
                self.groups.len() as GroupId - 1
            });
            self.shapes.insert(shape.clone(), group);
            self.groups[group as usize] =
                Some(Group { width: shape.width(self.widest), shape, places: BTreeSet::new() });
            self.index_group(group, true, settings);
            group
        });
        self.recent
    }

    fn index_group(&mut self, group: GroupId, present: bool, settings: &Settings) {
        let shape = &self[group].shape;
        let requirements = shape.requirements();
        // Locks, tiers' limits and accounts on nodes all go by owner, but most owners have none of them to mind.
        let owner = (!requirements.locks.is_empty() || !settings.tiers.is_empty()).then_some(shape.account);
        let urgent = is_urgent(requirements, settings);
        let class = FxBuildHasher.hash_one((&shape.constraints, owner, shape.lane == Lane::Deferrable, urgent));
        let cpus = shape.cpus.unwrap_or(Cpus::ONE);
        // What is not stated, or is `all`, shrinks to fit a small budget.
        let least = shape.cpus.filter(|cpus| *cpus != Cpus::ALL).unwrap_or(Cpus(1));
        let bulk = Bulk { class, cpus, memory: shape.memory.unwrap_or_default(), group };
        toggle(&mut self.bulks, bulk, present);
        toggle(&mut self.widths, (least, group), present);
    }

    fn index_head(&mut self, group: GroupId, present: bool, settings: &Settings) {
        let Some(head) = self.head(group) else { return };
        let shape = &self.groups[group as usize].as_ref().expect("it has a head").shape;
        let task = &self.tasks[head.id()];
        self.owners.entry(shape.account).or_default().set(head, present);
        self.locks.set_waiting(shape, head, present);
        self.starvation.set(shape.account, Wait::of(shape, group, head.place, task), present);
        if shape.lane == Lane::Deferrable {
            toggle(&mut self.deferred, (head.place.deadline, group), present);
        }
        match aging::timer(shape, task, settings).filter(|_| present) {
            Some(time) => drop(self.timers.push(group, Reverse((time, head.id())))),
            None => drop(self.timers.remove(&group)),
        }
    }
}

impl Index<GroupId> for Queues {
    type Output = Group;
    fn index(&self, group: GroupId) -> &Group {
        self.group(group).expect("the group has tasks")
    }
}

impl Index<Id> for Queues {
    type Output = Queued;
    fn index(&self, id: Id) -> &Queued {
        &self.tasks[id]
    }
}
