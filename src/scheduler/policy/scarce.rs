//! Queued work by the other things that tasks take turns at: memory, named resources and locks.

use std::{collections::BTreeMap, hash::BuildHasher};

use rustc_hash::FxBuildHasher;

use super::{
    order::{Lane, Place, Shape},
    room::Total,
    shares::AccountId,
    work::Workload,
};
use crate::model::{Cpus, Duration, Size, SteadyTime};

/// Memory is asked for in large pieces, which leave more unused than CPUs do.
const PACKING: f64 = 0.7;

/// Names are hashed: two that collide only make their tasks be promoted sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Good {
    Memory,
    Resource(u64),
    Lock(AccountId, u64),
}

/// Each good's work, summed as if its units were CPUs. A unit of memory is 1,000 MiB.
#[derive(Debug, Default)]
pub struct Scarce(BTreeMap<Good, Workload>);

/// What each task of a shape takes, with the resource's name where it is one.
fn goods(shape: &Shape) -> impl Iterator<Item = (Good, Cpus, &str)> {
    let (requirements, hash) = (shape.requirements(), |name: &String| FxBuildHasher.hash_one(name));
    let memory = shape.memory.map(|size| (Good::Memory, Cpus::from_count(memory_units(size.0 as f64)), ""));
    let needs = (requirements.needs.iter())
        .map(move |(name, amount)| (Good::Resource(hash(name)), Cpus::from_count((*amount).into()), name.as_str()));
    let locks = requirements.locks.iter().map(move |name| (Good::Lock(shape.account, hash(name)), Cpus::ONE, ""));
    memory.into_iter().chain(needs).chain(locks)
}

fn memory_units(bytes: f64) -> f64 {
    bytes / Size::MIB.0 as f64 / 1e3
}

impl Scarce {
    /// As `Workload::count`.
    pub fn count(&mut self, shape: &Shape, place: Place, estimate: Duration, sign: i64) {
        for (good, amount, _) in goods(shape) {
            let workload = self.0.entry(good).or_default();
            workload.count(shape, amount, place, estimate, sign);
            if workload.is_empty() {
                self.0.remove(&good);
            }
        }
    }

    /// The last moment to begin on the deferrable tasks that compete with this shape's, and still start each in time.
    /// A good that promoted tasks already keep busy plays no part.
    pub fn latest_start(&self, shape: &Shape, total: &Total, typical: Duration) -> Option<SteadyTime> {
        let latest = |(good, _, name)| {
            let workload = self.0.get(&good)?;
            let units = match good {
                Good::Memory => memory_units(total.memory) * PACKING,
                Good::Resource(_) => total.units_of(name),
                Good::Lock(..) => 1.0,
            };
            let has_room = workload.lane(Lane::Pressing).cpus() < 2.0 * units;
            has_room.then(|| workload.latest_start(workload.through(Lane::Open, typical), units, typical))?
        };
        goods(shape).filter_map(latest).min()
    }
}
