//! Small values that people type and read.

mod cron;
mod env;
mod hours;
mod id;
mod pipes;
mod process_limits;
mod raw;
mod text;
mod time;
mod units;

pub use self::{cron::*, env::*, hours::*, id::*, pipes::*, process_limits::*, raw::*, text::*, time::*, units::*};
