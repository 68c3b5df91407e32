//! duly: say how long a command can wait, and it starts in time, without overloading the machine.
//!
//! The library exists for the binary, its tests and its benchmarks; `docs/architecture.md` maps it.

pub mod cli;
pub mod daemon;
pub mod model;
pub mod protocol;
pub mod runner;
pub mod scheduler;
pub mod simulator;
pub mod store;
pub mod ui;
