//! The HTTP API. Handlers ask the loop, read the store off the loop, and decide nothing themselves.

mod alter;
mod backup;
mod call;
mod control;
mod events;
mod export;
mod import;
mod jobs;
mod names;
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

use std::sync::Arc;

pub use self::{
    backup::{Backup, keep_fresh as keep_backup_fresh, restore},
    names::own_name,
    routes::router,
    server::{Scrapes, serve},
};
#[cfg(feature = "cluster")]
pub use self::{
    call::{caller, json},
    control::exposition,
    output::{hand_over, upgrade},
    peers::Connections,
};
use super::{event_loop::mailbox::Mailbox, storage::StorageBudget};
use crate::{
    model::{Node, Owner, Refusal, WallTime},
    store::Store,
};

/// What every handler can reach.
pub struct App {
    mailbox: Mailbox,
    store: Store,
    storage: Arc<StorageBudget>,
    started_at: WallTime,
    /// Whose daemon this is.
    pub user: Owner,
    role: Role,
}

pub enum Role {
    Alone(Arc<Backup>),
    /// Of a cluster, whose nodes copy a damaged store from etcd again.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Leader(Node),
}

impl App {
    pub fn new(mailbox: Mailbox, storage: Arc<StorageBudget>, role: Role) -> Self {
        Self { mailbox, store: storage.store().clone(), storage, started_at: WallTime::now(), user: own_name(), role }
    }

    /// Returns once all that the loop has decided is durable.
    pub async fn stop(self: Arc<Self>) -> Result<(), Refusal> {
        backup::finish(&self).await;
        self.mailbox.stop().await
    }
}

/// In a cluster: the node, and its daemon, whose socket a request came in on.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Origin {
    pub node: Node,
    pub pid: u32,
}
