//! The daemon and its runner as processes: how they are started and found, and how they stay in touch.

mod clock;
mod own_runner;
mod sharing;
mod silence;
