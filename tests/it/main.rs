//! Tests with real processes and sockets.

mod cli;
#[cfg(feature = "cluster")]
mod cluster;
mod daemon;
mod harness;
mod layers;
mod monitoring;
mod process;
mod runner;
mod ui;
mod upgrade;
