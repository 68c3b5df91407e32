//! Changes to the settings and the nodes, and the queued tasks that then no longer fit.

use std::sync::Arc;

use super::{Candidate, Decision, NodeStatus, Planner, constants::MOST_PER_PASS};
use crate::{
    model::{Capacity, Cpus, Drained, Node, Now, Owner, Requirements, Settings, Usage},
    scheduler::capacity::{load::Calendar, nodes::Machine},
};

impl Planner {
    pub fn configure(&mut self, settings: Arc<Settings>) {
        self.queues.configure(settings.clone(), self.queues.widest());
        let waiting = &self.queues.owners;
        self.running.shares.configure(&settings, |id, account| account.held.tasks > 0 || waiting.contains_key(&id));
        for (node, machine) in self.running.nodes.all_mut().enumerate() {
            if settings.peak.utilization != self.settings.peak.utilization {
                machine.gauge.forget_peak();
            }
            self.running.changed.insert(node);
        }
        (self.settings, self.calendar) = (settings, Calendar::default());
        self.budgets_changed();
    }

    /// Adds or updates a node. One that is not connected gets no starts and slows no task, but counts for `fits`.
    pub fn set_node(&mut self, node: Node, capacity: Capacity, connected: bool) {
        let node = self.running.nodes.enter(&node);
        if capacity.cpus > self.queues.widest() {
            self.queues.configure(self.settings.clone(), capacity.cpus);
        }
        if !self.running.nodes[node].known || self.running.nodes[node].capacity != capacity {
            self.running.nodes.set_capacity(node, Some(capacity));
            self.budgets_changed();
        }
        self.running
            .nodes
            .update(node, |machine| (machine.connected, machine.silent) = (connected, machine.silent && !connected));
        self.running.changed.insert(node);
    }

    pub fn disconnect(&mut self, node: &Node) {
        if let Some(node) = self.running.nodes.find(node) {
            self.running.nodes.update(node, |machine| machine.connected = false);
            self.running.changed.insert(node);
        }
    }

    pub fn went_silent(&mut self, node: &Node) {
        if let Some(node) = self.running.nodes.find(node) {
            self.running.nodes[node].silent = true;
        }
    }

    /// Its attempts have been finished first.
    pub fn remove_node(&mut self, node: &Node) {
        if let Some(node) = self.running.nodes.find(node) {
            self.running.nodes.set_capacity(node, None);
            self.budgets_changed();
        }
    }

    pub fn set_drained(&mut self, drained: Drained) {
        self.running.nodes.set_drained(drained);
    }

    fn budgets_changed(&mut self) {
        self.unchecked = self.queues.group_ids();
        let workloads = &mut self.queues.workloads;
        Vec::from_iter(workloads.by_resource.keys().cloned())
            .into_iter()
            .for_each(|resource| workloads.touch(resource));
    }

    /// Why the task could never start, as the rest of a sentence on it. Anything fits while no node is known.
    pub fn fits(&self, owner: &Owner, requirements: &Requirements) -> Result<(), String> {
        self.running.nodes.fits(requirements)?;
        match (requirements.cpus, self.settings.tier(owner).max_cpus) {
            (Some(cpus), Some(most)) if cpus != Cpus::ALL && cpus > most => {
                Err(format!("needs {cpus} CPUs, and the tier of {owner} has a `max_cpus` of {most}"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn drop_unfit(&mut self) {
        for _ in 0..MOST_PER_PASS {
            let Some(group) = self.unchecked.clone().next() else { return };
            let unfit = self.queues.head(group).and_then(|head| {
                let owner = self.running.shares.owner(self.queues[group].key.account);
                Some((head.id(), self.fits(owner, &self.queues[head.id()].requirements).err()?))
            });
            match unfit {
                Some((id, why)) => {
                    self.withdraw(id);
                    self.decisions.push(Decision::Unfit(id, why));
                }
                None => self.unchecked.start += 1,
            }
        }
    }

    /// Whether a node that the task does not avoid could take it.
    pub fn has_other_node(&self, Candidate { owner, requirements, .. }: &Candidate) -> bool {
        !self.running.nodes.avoided(owner, requirements).is_empty()
    }

    /// The budgets of all nodes together.
    pub fn cpus(&self) -> f64 {
        self.running.nodes.total.cpus
    }

    pub fn nodes(&self, now: Now) -> Vec<NodeStatus> {
        let mut calendar = Calendar::default();
        calendar.advance(&self.settings.peak.hours, now.wall);
        let status = |(node, machine): (&Node, &Machine)| NodeStatus {
            node: node.clone(),
            connected: machine.connected,
            capacity: machine.capacity.clone(),
            reserved: Usage { cpus: machine.held.cpus - machine.yielded, memory: machine.held.memory },
            running: machine.held.tasks,
            slowed: machine.slowed,
            yielded: machine.yielded,
            resources_reserved: machine.held.units.clone(),
            // An idle node is not sampled, and its last peak is then no news.
            peak: calendar.cause().or_else(|| {
                let gauge = Some(&machine.gauge).filter(|gauge| gauge.is_fresh(now.steady))?;
                gauge.cause(self.settings.peak.utilization, now.steady)
            }),
        };
        self.running.nodes.known().map(status).collect()
    }
}
