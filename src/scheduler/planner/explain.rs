//! Admission's own verdict on a task, or the grant of a started one, as a cause that people can read.

use std::cmp::Reverse;

use super::{
    Planner,
    check::{AdmissionCheck, Obstacle, Rankings},
    rank::{Share, Urgency, lead},
    started::Started,
};
use crate::{
    model::{Cause, Cpus, Id, NAMED_TASKS, Now, Owner, Reason, Requirements, Size, SteadyTime},
    scheduler::capacity::{
        demand::{Demand, Held, Shortage, units},
        nodes::Machine,
    },
};

impl Planner {
    /// Why a queued task has not started, or a started one is not at full speed.
    pub fn explain(&self, id: Id, now: Now) -> Option<Reason> {
        if let Some(task) = self.running.get(id) {
            return self.explain_started(id, task, now.steady).map(Reason::from);
        }
        self.queues.get(id)?;
        let check = AdmissionCheck::new(self, id, now.steady);
        let promotes = (check.key.latest_start - lead(&self.settings)).max(now.steady);
        let promotes_at = (check.group.urgency == Urgency::Deferrable).then(|| now.wall_of(promotes));
        Some(Reason { promotes_at, ..self.explain_queued(&check)?.into() })
    }

    fn explain_started(&self, id: Id, task: &Started, now: SteadyTime) -> Option<Cause> {
        if task.is_crowded {
            return Some(Cause::Crowded);
        }
        let Some(granted) = task.throttle else { return task.lending.map(|_| Cause::Lending) };
        let ranked = self.ranked(task.node, now);
        let by = Vec::from_iter(self.displacers(id, &ranked).iter().take(NAMED_TASKS).map(|other| other.id));
        let has_spare = ranked.iter().any(|other| other.id == id && other.urgency == Urgency::Deferrable);
        let outside = has_spare && self.running.nodes[task.node].gauge.displaced > Cpus::ZERO;
        Some(match granted {
            Cpus::ZERO => Cause::Paused { by, outside },
            _ => Cause::Slowed { speed: task.speed(), by, outside },
        })
    }

    fn explain_queued(&self, check: &AdmissionCheck) -> Option<Cause> {
        let (shares, nodes, account) = (&self.running.shares, &self.running.nodes, check.group.account);
        let (requirements, head) = (&check.task.requirements, self.queues.head(check.task.group)?);
        let reservations =
            self.reservations.iter().take_while(|kept| ![check.key.id(), head.id()].contains(&kept.task));
        let reservations = Vec::from_iter(reservations.filter(|kept| self.queues.get(kept.task).is_some()).cloned());
        let mut rankings = Rankings::default();
        let verdict = check.verdict(&reservations, &mut rankings);
        if !matches!(verdict, Err(Obstacle::Closed)) {
            if let Some((index, holder)) = self.queues.locks.holders(account, &requirements.locks).next() {
                return Some(Cause::Lock { name: requirements.locks[index].clone(), holder });
            }
            if let Some(first) = self.queues.locks.waiting(account, &requirements.locks, 1).find(|first| *first != head)
            {
                return Some(Cause::Behind { task: first.id() });
            }
        }
        Some(match verdict {
            Ok(_) if head.id() == check.key.id() => Cause::Starting,
            Ok(_) => Cause::Behind { task: head.id() },
            Err(Obstacle::Short(..) | Obstacle::Reserved(_))
                if check.share == Share::Over && self.queues.owners.len() > 1 =>
            {
                Cause::Share { held: nodes.total.dominant(&shares[account].held), share: shares.entitlement(account) }
            }
            Err(Obstacle::Closed) => {
                let owner = shares.owner(account);
                let is_connected =
                    nodes.allowed(requirements).any(|node| node.connected && node.suits(owner, requirements));
                let awaits_another = !nodes.avoided(owner, requirements).is_empty();
                if nodes.drained.everywhere || (is_connected && !awaits_another) {
                    Cause::Drained
                } else {
                    Cause::NoRunner
                }
            }
            Err(Obstacle::Reserved(task)) => Cause::Reserved { task },
            Err(Obstacle::Headroom) => Cause::Headroom,
            Err(Obstacle::Tier) => Cause::TierLimit { max_cpus: shares[account].max_cpus? },
            Err(Obstacle::Peak(node)) => self.peak(&nodes[node], check.now).unwrap_or(Cause::Measuring),
            Err(Obstacle::Outside(node)) => Cause::Outside { cpus: nodes[node].gauge.displaced },
            Err(Obstacle::Short(node, shortage)) => self.explain_shortage(check, node, shortage),
        })
    }

    fn explain_shortage(&self, check: &AdmissionCheck, node: usize, shortage: Shortage) -> Cause {
        let (machine, demand) = (&self.running.nodes[node], check.demand(node));
        let holders = |amount: &dyn Fn(&Started) -> u64| {
            let mut holders: Vec<_> = self.running.on(node).map(|(id, task)| (Reverse(amount(task)), id)).collect();
            holders.sort_unstable();
            holders.iter().filter(|(amount, _)| amount.0 > 0).take(NAMED_TASKS).map(|(_, id)| *id).collect()
        };
        match shortage {
            Shortage::Slots => Cause::Slots { limit: machine.capacity.slots },
            Shortage::Cpus => {
                let holders = holders(&|task| task.throttle.unwrap_or(task.wanted()).0.into());
                Cause::Cpus { needed: demand.cpus, free: machine.free(), holders, is_due: check.group.urgency.is_due() }
            }
            Shortage::Memory => {
                let free =
                    if machine.crowded.is_empty() { machine.capacity.memory - machine.held.memory } else { Size::ZERO };
                Cause::Memory { needed: demand.memory, free, holders: holders(&|task| task.memory.0) }
            }
            Shortage::Resource(index) => {
                let (name, needed) = demand.needs[index].clone();
                let free = units(&machine.capacity, &name).saturating_sub(machine.held.units_of(&name));
                let amount = |task: &Started| {
                    task.requirements.needs.iter().find(|need| need.0 == name).map_or(0, |need| need.1.into())
                };
                Cause::Resource { holders: holders(&amount), name, needed, free }
            }
        }
    }

    /// What these started tasks hold that keeps a task with these requirements from starting on any node.
    pub fn blocks(&self, holders: &[Id], owner: &Owner, requirements: &Requirements) -> Option<String> {
        let (nodes, holders) =
            (&self.running.nodes, Vec::from_iter(holders.iter().filter_map(|id| self.running.get(*id))));
        let owned = holders.iter().filter(|task| self.running.shares.owner(task.account) == owner);
        if let Some(name) =
            owned.flat_map(|task| &task.requirements.locks).find(|name| requirements.locks.contains(name))
        {
            return Some(format!("the lock {name:?}"));
        }
        let obstacle = |machine: &Machine| {
            let mut held = Held::default();
            holders
                .iter()
                .filter(|task| std::ptr::eq(&nodes[task.node], machine))
                .for_each(|task| held.add(task.demand()));
            let demand = Demand { cpus: Cpus::ZERO, ..machine.demand(requirements, Size::ZERO, None) };
            Some(match held.shortage(demand, &machine.capacity)? {
                Shortage::Memory if requirements.memory.is_some() => format!("{} of memory", held.memory),
                Shortage::Resource(index) => {
                    format!("{} {}", held.units_of(&demand.needs[index].0), demand.needs[index].0)
                }
                Shortage::Slots => "every slot that `max_running` allows".into(),
                Shortage::Memory | Shortage::Cpus => return None,
            })
        };
        let suitable = nodes.allowed(requirements).filter(|machine| machine.suits(owner, requirements));
        suitable.map(obstacle).collect::<Option<Vec<_>>>()?.pop()
    }
}
