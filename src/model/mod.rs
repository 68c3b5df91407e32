//! Tasks, jobs, schedules, units and settings, with their parsing and validation.

mod answers;
mod config;
mod input;
mod records;
#[cfg(test)]
mod tests;
mod values;

pub use self::{answers::*, config::*, input::*, records::*, values::*};
