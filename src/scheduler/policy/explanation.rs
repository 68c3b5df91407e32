//! Admission's verdict on a task, as a cause that people can read.

use std::cmp::Reverse;

use super::{
    Policy,
    admission::Round,
    forecast,
    order::{Lane, Rank},
    room::{Shortage, units},
    task::Started,
    turns::Turn,
    verdict::{Case, Obstacle},
};
use crate::model::{Cause, Id, NAMED_TASKS, Now, Reason, SteadyTime};

pub fn of(policy: &Policy, id: Id, forecast: bool, now: Now) -> Option<Reason> {
    if let Some(task) = policy.running.get(id) {
        return of_paused(policy, task).map(Reason::from);
    }
    let cause = of_queued(policy, id, now.steady)?;
    let task = &policy.queues[id];
    let shape = &policy.queues[task.group].shape;
    let promotes = (shape.lane == Lane::Deferrable).then(|| policy.promotion(shape.place(id, task).deadline));
    let foreseeable = forecast && !matches!(cause, Cause::Drained | Cause::NoRunner | Cause::Measuring);
    let start = foreseeable.then(|| forecast::start_of(policy, id, now)).flatten();
    let wall = |time: SteadyTime| now.wall_of(time.max(now.steady));
    Some(Reason { cause, expected_start: start.map(wall), promotes_at: promotes.map(wall) })
}

/// Why a queued task has not started: a round is run as far as that task, and grants nothing.
fn of_queued(policy: &Policy, id: Id, now: SteadyTime) -> Option<Cause> {
    let task = policy.queues.get(id)?;
    let shape = &policy.queues[task.group].shape;
    let (rank, head) = (Rank::of(shape, task.group, shape.place(id, task)), policy.queues.head(task.group)?.id());
    let mut round = Round::new(policy, now);
    let mut granted = None;
    let verdict = loop {
        match round.next(policy) {
            Some((other, verdict)) if other == id => break verdict,
            Some((other, Err(_))) if other != head => continue,
            Some((other, Ok(_))) => granted = Some(other),
            _ => {}
        }
        break round.verdict(policy, rank);
    };
    let obstacle = verdict.err().unwrap_or(Obstacle::Behind(granted.unwrap_or(head)));
    let (shares, nodes) = (&policy.running.shares, &policy.running.nodes);
    let contended = matches!(obstacle, Obstacle::Short(..) | Obstacle::Reserved(_)) && policy.queues.owners.len() > 1;
    if contended && Turn::of(policy, rank).over_share {
        let held = nodes.total.dominant(&shares[shape.account].held);
        return Some(Cause::Share { held, share: shares.entitlement(shape.account) });
    }
    Some(match obstacle {
        Obstacle::Closed => {
            let mut suitable = nodes
                .allowed(&task.requirements)
                .filter(|node| node.suits(shares.owner(shape.account), &task.requirements));
            let awaits_another = !nodes.avoided(shares.owner(shape.account), &task.requirements).is_empty();
            if nodes.drained.everywhere || (!awaits_another && suitable.any(|node| node.connected)) {
                Cause::Drained
            } else {
                Cause::NoRunner
            }
        }
        Obstacle::Lock(index, holder) => Cause::Lock { name: task.requirements.locks[index].clone(), holder },
        Obstacle::Behind(task) if task == id => Cause::Starting,
        Obstacle::Behind(task) => Cause::Behind { task },
        Obstacle::Reserved(task) => Cause::Reserved { task },
        Obstacle::Tier => Cause::TierLimit { max_cpus: shares[shape.account].max_cpus? },
        Obstacle::Peak(node) => policy.peak(&nodes[node], now).unwrap_or(Cause::Measuring),
        Obstacle::Short(node, shortage) => of_shortage(policy, id, node, shortage, now),
    })
}

fn of_shortage(policy: &Policy, id: Id, node: usize, shortage: Shortage, now: SteadyTime) -> Cause {
    let (machine, demand) = (&policy.running.nodes[node], Case::new(policy, id, false, now).demand(node));
    let holders = |amount: &dyn Fn(&Started) -> u64| {
        let mut holders: Vec<_> = policy.running.on(node).map(|(id, task)| (Reverse(amount(task)), id)).collect();
        holders.sort_unstable();
        holders.iter().filter(|(amount, _)| amount.0 > 0).take(NAMED_TASKS).map(|(_, id)| *id).collect()
    };
    match shortage {
        Shortage::Slots => Cause::Slots { limit: machine.capacity.slots },
        Shortage::Cpus => Cause::Cpus {
            needed: demand.cpus,
            free: machine.free(),
            holders: holders(&|task| task.demand().cpus.0.into()),
        },
        Shortage::Memory => {
            let free = machine.capacity.memory - machine.held.memory;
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

fn of_paused(policy: &Policy, task: &Started) -> Option<Cause> {
    let pause = task.pause.as_ref()?;
    let took = |(id, other): &(Id, &Started)| other.urgent && (pause.by == Some(*id) || other.started >= pause.since);
    Some(Cause::Paused { by: policy.running.on(task.node).filter(took).map(|(id, _)| id).take(NAMED_TASKS).collect() })
}
