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

#[cfg(feature = "cluster")]
pub use self::{
    call::{caller, json},
    control::exposition,
    output::{hand_over, upgrade},
    peers::Guests,
};
pub use self::{
    peers::own_name,
    routes::router,
    server::{Scrapes, serve},
};
use super::mailbox::Mailbox;
use crate::{
    model::{Node, Owner, Size, Wall},
    store::Store,
};

/// What every handler can reach.
pub struct App {
    mailbox: Mailbox,
    store: Store,
    started_at: Wall,
    /// Whose daemon this is.
    pub user: Owner,
    leadership: Option<Leadership>,
}

impl App {
    pub fn new(mailbox: Mailbox, store: Store, leadership: Option<Leadership>) -> Self {
        Self { mailbox, store, started_at: Wall::now(), user: own_name(), leadership }
    }
}

/// What is different where the daemon leads a cluster.
pub struct Leadership {
    pub node: Node,
    /// How much more etcd can take.
    pub room: Box<dyn Fn() -> Size + Send + Sync>,
}

/// In a cluster: the node, and its daemon, whose socket a request came in on.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Origin {
    pub node: Node,
    pub pid: u32,
}
