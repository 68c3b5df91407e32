//! Tests with real processes and sockets.

mod cli;
mod daemon;
mod harness;
mod runner;
