//! Tests with real processes and sockets.

mod runner;
