//! The scheduler as a whole, against a store and a runner in memory.

mod bulk;
mod chaos;
mod disk;
mod graphs;
mod oracle;
mod removing;
mod replacing;
mod schedules;
mod tasks;
mod world;
