//! The arithmetic of budgets: what a task asks for, what tasks hold, and whether one more fits.

use std::collections::BTreeMap;

use crate::model::{Capacity, Cpus, Size};

/// What one task reserves.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    pub cpus: Cpus,
    pub memory: Size,
    pub needs: &'a [(String, u32)],
}

impl Demand<'_> {
    /// Whether this has some of the memory or of the resource that `other` is short of.
    pub fn holds(self, shortage: Shortage, other: Demand) -> bool {
        match shortage {
            Shortage::Memory => self.memory > Size::ZERO,
            Shortage::Resource(index) => self.needs.iter().any(|(name, _)| *name == other.needs[index].0),
            Shortage::Cpus | Shortage::Slots => false,
        }
    }
}

/// The first budget that a demand does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Slots,
    /// An index into its `needs`.
    Resource(usize),
    Memory,
    /// Everything else fits.
    Cpus,
}

/// A sum of demands.
#[derive(Clone, Debug, Default)]
pub struct Held {
    pub tasks: u32,
    pub cpus: Cpus,
    pub memory: Size,
    pub units: BTreeMap<String, u32>,
}

impl Held {
    pub fn add(&mut self, demand: Demand) {
        self.tasks += 1;
        self.cpus += demand.cpus;
        self.memory += demand.memory;
        for (name, amount) in demand.needs {
            *self.units.entry(name.clone()).or_default() += amount;
        }
    }

    pub fn remove(&mut self, demand: Demand) {
        self.tasks -= 1;
        self.cpus -= demand.cpus;
        self.memory -= demand.memory;
        for (name, amount) in demand.needs {
            *self.units.get_mut(name).expect("it was added") -= amount;
        }
    }

    pub fn units_of(&self, name: &str) -> u32 {
        self.units.get(name).copied().unwrap_or(0)
    }

    pub fn shortage(&self, demand: Demand, capacity: &Capacity) -> Option<Shortage> {
        let lacking =
            |(name, amount): &(String, u32)| *amount > units(capacity, name).saturating_sub(self.units_of(name));
        if self.tasks >= capacity.slots {
            Some(Shortage::Slots)
        } else if let Some(index) = demand.needs.iter().position(lacking) {
            Some(Shortage::Resource(index))
        } else if self.memory + demand.memory > capacity.memory {
            Some(Shortage::Memory)
        } else {
            (demand.cpus > capacity.cpus - self.cpus).then_some(Shortage::Cpus)
        }
    }
}

pub fn units(capacity: &Capacity, name: &str) -> u32 {
    capacity.resources.get(name).map_or(0, |resource| resource.count)
}

/// The budgets of all nodes together.
#[derive(Clone, Debug, Default)]
pub struct Total {
    pub cpus: f64,
    pub memory: f64,
    units: BTreeMap<String, f64>,
}

impl Total {
    /// `sign` is 1 for a node that joins, and -1 for one that leaves.
    pub fn count(&mut self, capacity: &Capacity, sign: f64) {
        self.cpus += sign * capacity.cpus.count();
        self.memory += sign * capacity.memory.0 as f64;
        for (name, resource) in &capacity.resources {
            *self.units.entry(name.clone()).or_default() += sign * f64::from(resource.count);
        }
    }

    pub fn units_of(&self, name: &str) -> f64 {
        self.units.get(name).copied().unwrap_or(0.0)
    }

    /// The part that is held of the resource of which most is held.
    pub fn dominant(&self, held: &Held) -> f64 {
        let named = held.units.iter().filter_map(|(name, units)| Some((f64::from(*units), *self.units.get(name)?)));
        let pairs = [(held.cpus.count(), self.cpus), (held.memory.0 as f64, self.memory)].into_iter().chain(named);
        pairs.filter(|(_, total)| *total > 0.0).map(|(held, total)| held / total).fold(0.0, f64::max)
    }
}
