//! Tasks, jobs, schedules, units and settings, with their parsing and validation.

mod attempt;
mod change;
mod cluster;
mod cron;
pub mod crontab;
pub mod document;
mod downtime;
mod env;
mod footprint;
mod hours;
mod id;
mod limits;
mod notice;
mod order;
mod panics;
mod parsed_size;
mod plan;
mod progress;
mod raw;
mod reason;
mod refusal;
mod schedule;
mod settings;
mod spec;
mod submission;
mod task;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod topology;
mod units;

pub use self::{
    attempt::*, change::*, cluster::*, cron::*, downtime::*, env::*, footprint::*, hours::*, id::*, limits::*,
    notice::*, order::*, panics::*, parsed_size::*, plan::*, progress::*, raw::*, reason::*, refusal::*, schedule::*,
    settings::*, spec::*, submission::*, task::*, text::*, time::*, topology::*, units::*,
};
