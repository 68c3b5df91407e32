//! What crosses the two sockets: the HTTP API, and the messages between daemon and runner.

pub mod api;
pub mod export;
pub mod host;
pub mod paths;
pub mod revision;
pub mod runner;
pub mod runner_v1;
pub mod socket_file;
pub mod stream;
