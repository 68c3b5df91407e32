//! Requests that wait for something to happen to tasks. Being woken only means that it is worth asking again.

use std::collections::HashMap;

use rustc_hash::FxHashMap;
use tokio::sync::watch;

use crate::model::{Id, Owner};

#[derive(Default)]
pub struct Watchers {
    ids: FxHashMap<Id, watch::Sender<()>>,
    owners: HashMap<Owner, watch::Sender<()>>,
}

pub struct Watch(watch::Receiver<()>);

impl Watch {
    pub async fn woken(mut self) {
        self.0.changed().await.ok();
    }

    pub fn has_woken(&self) -> bool {
        self.0.has_changed().is_err()
    }
}

impl Watchers {
    /// Until a task starts, ends or is edited, or a job ends.
    pub fn watch(&mut self, id: Id) -> Watch {
        if self.ids.len() == self.ids.capacity() {
            self.ids.retain(|_, watchers| !watchers.is_closed());
            self.ids.reserve(self.ids.len());
        }
        Watch(self.ids.entry(id).or_default().subscribe())
    }

    /// Until an owner has nothing unfinished.
    pub fn watch_owner(&mut self, owner: Owner) -> Watch {
        Watch(self.owners.entry(owner).or_default().subscribe())
    }

    pub fn wake(&mut self, id: Id) {
        self.ids.remove(&id);
    }

    pub fn wake_owners(&mut self, is_idle: impl Fn(&Owner) -> bool) {
        self.owners.retain(|owner, watchers| !watchers.is_closed() && !is_idle(owner));
    }
}
