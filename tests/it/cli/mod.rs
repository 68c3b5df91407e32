//! The command line, used from a shell in an empty home folder, with a daemon that it starts on demand.

mod adding;
mod changing;
mod crontabs;
mod giving_way;
mod graphs;
mod inheriting;
mod listing;
mod looking;
mod manual;
mod root;
mod running;
mod scheduling;
pub mod shell;
mod starting;
mod streams;
mod waiting;
