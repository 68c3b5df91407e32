//! Tests with real processes and sockets.

mod cli;
mod runner;
