//! The nodes, their budgets, and which of them a task could use.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    ops::{Index, IndexMut},
};

use indexmap::IndexMap;
use rustc_hash::FxHashSet;

use super::{
    demand::{Demand, Held, Total, units},
    load::Gauge,
};
use crate::model::{Capacity, Cpus, Drained, Id, Node, Owner, Requirements, Size, suggestion};

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub capacity: Capacity,
    /// False for a node that is known only from attempts on it, or has been removed.
    pub known: bool,
    pub connected: bool,
    /// It has been disconnected for too long to be only restarting.
    pub silent: bool,
    pub drained: bool,
    /// What its tasks hold, with the CPUs that they want rather than those that they are granted.
    pub held: Held,
    /// The part of those CPUs that a due task cannot count on taking.
    pub firm_cpus: Cpus,
    /// How many of its tasks are slowed, and the CPUs that they have given up.
    pub slowed: u32,
    pub yielded: Cpus,
    /// How many of its tasks are restartable.
    pub restartable: u32,
    /// Its started tasks, whether running or paused.
    pub tasks: BTreeSet<Id>,
    /// Those that the runner has paused because memory is running out.
    pub crowded: BTreeSet<Id>,
    /// The resources' items that are in use.
    pub items: BTreeSet<(String, String)>,
    pub gauge: Gauge,
    /// Tasks with a long `within` that ended since the last sample, and so may be in the next.
    pub ended: FxHashSet<Id>,
}

type Preference = Reverse<(Cpus, Cpus)>;

impl Machine {
    pub fn free(&self) -> Cpus {
        self.capacity.cpus - self.held.cpus
    }

    pub fn is_open(&self) -> bool {
        self.known && self.connected && !self.drained
    }

    /// Nodes with free CPUs are tried first, then those whose tasks can give up most.
    fn preference(&self) -> Preference {
        Reverse((self.free(), self.capacity.cpus - self.firm_cpus))
    }

    /// What the task would reserve here. Its expected memory counts for no more than the budget.
    pub fn demand<'a>(&self, requirements: &'a Requirements, memory: Size, max_cpus: Option<Cpus>) -> Demand<'a> {
        let most = self.capacity.cpus.min(max_cpus.unwrap_or(Cpus::MAX));
        let cpus = match requirements.cpus {
            None => Cpus::ONE.min(most),
            Some(Cpus::ALL) => most,
            Some(stated) => stated,
        };
        Demand {
            cpus,
            memory: requirements.memory.unwrap_or(memory.min(self.capacity.memory)),
            needs: &requirements.needs,
        }
    }

    /// Whether the task could run here once the node is empty.
    pub fn suits(&self, owner: &Owner, requirements: &Requirements) -> bool {
        self.could_hold(requirements) && self.capacity.users.as_ref().is_none_or(|users| users.contains(owner))
    }

    fn could_hold(&self, requirements: &Requirements) -> bool {
        let capacity = &self.capacity;
        requirements.cpus.is_none_or(|cpus| cpus == Cpus::ALL || cpus <= capacity.cpus)
            && requirements.memory.is_none_or(|memory| memory <= capacity.memory)
            && requirements.needs.iter().all(|(name, amount)| *amount <= units(capacity, name))
            && requirements.labels.iter().all(|label| capacity.labels.contains(label))
    }

    /// The first free items of each needed resource that lists them.
    pub fn free_items(&self, needs: &[(String, u32)]) -> Vec<(String, Vec<String>)> {
        let pick = |(name, amount): &(String, u32)| {
            let all = &self.capacity.resources.get(name).filter(|resource| !resource.items.is_empty())?.items;
            let free = all.iter().filter(|item| !self.items.contains(&(name.clone(), (*item).clone())));
            Some((name.clone(), free.take(*amount as usize).cloned().collect()))
        };
        needs.iter().filter_map(pick).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Nodes {
    machines: IndexMap<Node, Machine>,
    /// The nodes that admit tasks.
    open: BTreeSet<(Preference, usize)>,
    pub total: Total,
    pub drained: Drained,
}

impl Nodes {
    pub fn enter(&mut self, node: &Node) -> usize {
        self.find(node).unwrap_or_else(|| {
            let machine = Machine { drained: self.drained.nodes.contains(node), ..Machine::default() };
            self.machines.insert_full(node.clone(), machine).0
        })
    }

    pub fn find(&self, node: &Node) -> Option<usize> {
        self.machines.get_index_of(node)
    }

    pub fn name(&self, node: usize) -> &Node {
        self.machines.get_index(node).expect("nodes keep their places").0
    }

    pub fn known(&self) -> impl Iterator<Item = (&Node, &Machine)> {
        self.machines.iter().filter(|(_, machine)| machine.known)
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Machine> {
        self.machines.values_mut()
    }

    /// For every change to whether a node is open, or to the CPUs that its tasks hold.
    pub fn update(&mut self, node: usize, change: impl FnOnce(&mut Machine)) {
        let machine = &mut self.machines[node];
        self.open.remove(&(machine.preference(), node));
        change(machine);
        if machine.is_open() {
            self.open.insert((machine.preference(), node));
        }
    }

    /// None removes the node.
    pub fn set_capacity(&mut self, node: usize, capacity: Option<Capacity>) {
        self.total.count(&self.machines[node].capacity, -1.0);
        self.update(node, |machine| {
            (machine.known, machine.capacity) = (capacity.is_some(), capacity.unwrap_or_default())
        });
        self.total.count(&self.machines[node].capacity, 1.0);
    }

    pub fn set_drained(&mut self, drained: Drained) {
        for node in 0..self.machines.len() {
            let is_drained = drained.nodes.contains(self.name(node));
            self.update(node, |machine| machine.drained = is_drained);
        }
        self.drained = drained;
    }

    /// The open nodes on which the task could run, the roomiest first.
    pub fn open_to<'a>(&'a self, owner: &'a Owner, requirements: &'a Requirements) -> impl Iterator<Item = usize> + 'a {
        let named = requirements.node.as_ref().and_then(|node| self.find(node)).filter(|node| self[*node].is_open());
        let any = requirements.node.is_none().then(|| self.open.iter().map(|(_, node)| *node));
        let avoided = self.avoided(owner, requirements);
        let suits = move |node: &usize| self[*node].suits(owner, requirements) && !avoided.contains(self.name(*node));
        named.into_iter().chain(any.into_iter().flatten()).filter(suits)
    }

    /// The nodes that the task is kept off. There are none once no other node is left to take it.
    pub fn avoided<'a>(&self, owner: &Owner, requirements: &'a Requirements) -> &'a [Node] {
        let is_left = |(node, machine): (&Node, &Machine)| {
            !requirements.avoid.contains(node)
                && !machine.silent
                && !machine.drained
                && machine.suits(owner, requirements)
        };
        if !requirements.avoid.is_empty() && requirements.node.is_none() && self.known().any(is_left) {
            &requirements.avoid
        } else {
            &[]
        }
    }

    /// The known nodes that the task does not rule out by name.
    pub fn allowed<'a>(&'a self, requirements: &'a Requirements) -> impl Iterator<Item = &'a Machine> {
        let named = requirements.node.as_ref().and_then(|node| self.machines.get(node));
        let any = requirements.node.is_none().then(|| self.machines.values());
        named.into_iter().chain(any.into_iter().flatten()).filter(|machine| machine.known)
    }

    /// Why no node could ever run the task, as the rest of a sentence on it. Its owner's accounts play no part, since
    /// nodes look for one only once the owner has a task.
    pub fn fits(&self, requirements: &Requirements) -> Result<(), String> {
        if self.allowed(requirements).any(|machine| machine.could_hold(requirements)) || self.known().next().is_none() {
            return Ok(());
        }
        let offers: Vec<_> = self.allowed(requirements).map(|machine| &machine.capacity).collect();
        if let (Some(node), []) = (&requirements.node, &offers[..]) {
            let hint = suggestion(node.as_str(), self.known().map(|(node, _)| node.as_str()));
            return Err(format!("asks for the node {:?}, which does not exist{hint}", node.as_str()));
        }
        if let Some(label) = requirements.labels.iter().find(|label| !offers.iter().any(|o| o.labels.contains(*label)))
        {
            let hint = suggestion(label, offers.iter().flat_map(|offer| &offer.labels).map(String::as_str));
            return Err(format!("asks for the label {label:?}, which no node has{hint}"));
        }
        let budget = if offers.len() > 1 { "the largest budget" } else { "the budget" };
        let most = offers.iter().map(|offer| offer.cpus).max().unwrap_or_default();
        if let Some(cpus) = requirements.cpus.filter(|cpus| *cpus != Cpus::ALL && *cpus > most) {
            return Err(format!("needs {cpus} CPUs, and {budget} is {most}"));
        }
        let most = offers.iter().map(|offer| offer.memory).max().unwrap_or_default();
        if let Some(memory) = requirements.memory.filter(|memory| *memory > most) {
            return Err(format!("needs {memory} of memory, and {budget} is {most}"));
        }
        for (name, amount) in &requirements.needs {
            match offers.iter().filter_map(|offer| Some(offer.resources.get(name)?.count)).max() {
                Some(most) if most >= *amount => {}
                Some(most) => return Err(format!("needs {amount} {name}, and {budget} is {most}")),
                None => {
                    let hint = suggestion(name, offers.iter().flat_map(|o| o.resources.keys()).map(String::as_str));
                    return Err(format!("needs {name:?}, which is not among the configuration's [resources]{hint}"));
                }
            }
        }
        Err("needs more than any one node offers".into())
    }
}

impl Index<usize> for Nodes {
    type Output = Machine;
    fn index(&self, node: usize) -> &Machine {
        &self.machines[node]
    }
}

impl IndexMut<usize> for Nodes {
    fn index_mut(&mut self, node: usize) -> &mut Machine {
        &mut self.machines[node]
    }
}
