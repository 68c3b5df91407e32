//! What the scheduler decides by, and the store keeps.

mod attempt;
mod change;
mod downtime;
mod history_key;
mod notice;
mod operation;
mod progress;
mod schedule;
mod task;

pub use self::{
    attempt::*, change::*, downtime::*, history_key::*, notice::*, operation::*, progress::*, schedule::*, task::*,
};
