//! What the scheduler decides by, and the store keeps.

mod attempt;
mod change;
mod downtime;
mod notice;
mod operation;
mod progress;
mod schedule;
mod task;

pub use self::{attempt::*, change::*, downtime::*, notice::*, operation::*, progress::*, schedule::*, task::*};
