//! The HTTP API. Handlers ask the loop, read the store off the loop, and decide nothing themselves.

mod alter;
mod call;
mod control;
mod events;
mod export;
mod import;
mod jobs;
mod openapi;
mod output;
mod peers;
mod plan;
mod routes;
mod schedules;
mod server;
mod submit;
mod tasks;
mod views;
mod wait;

use nix::unistd::geteuid;

pub use self::server::{Scrapes, serve};
use super::mailbox::Mailbox;
use crate::{
    model::{Owner, Wall},
    store::Store,
};

/// What every handler can reach.
pub struct App {
    mailbox: Mailbox,
    store: Store,
    started_at: Wall,
    /// Whose daemon this is.
    pub user: Owner,
}

impl App {
    pub fn new(mailbox: Mailbox, store: Store) -> Self {
        Self { mailbox, store, started_at: Wall::now(), user: peers::name_of(geteuid()) }
    }
}
