//! Showing things on a terminal.

pub mod describe;
pub mod output;
pub mod overview;
