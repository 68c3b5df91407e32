//! Who is at the other end of a connection, and how much of the daemon each user may tie up.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use nix::unistd::{Uid, geteuid};
use tokio::sync::Semaphore;

use super::names::{Names, OWN_NAME, own_name};
use crate::model::{Caller, MAX_REQUEST};

const CONNECTIONS: usize = 512;
/// Of large requests being read, and large answers not yet taken.
pub const BYTES: usize = 2 * MAX_REQUEST.0 as usize;
const THREADS: usize = 2;

/// A user who has connections open.
pub struct Peer {
    pub caller: Caller,
    pub connections: Arc<Semaphore>,
    pub connection_limit: usize,
    pub bytes: Arc<Semaphore>,
    pub threads: Arc<Semaphore>,
}

pub struct Peers {
    /// A name is looked up again once its user has left, since uids are given out anew.
    present: Mutex<HashMap<Uid, Weak<Peer>>>,
    names: Names,
    /// The daemon's own user needs no look-up, if their name was found at the start.
    own: Option<(Uid, Arc<Peer>)>,
    /// For all users together.
    connections: usize,
}

impl Peers {
    pub fn new(connections: usize) -> Self {
        let own = OWN_NAME.is_some().then(|| (geteuid(), Peer::own(connections)));
        Self { present: Mutex::default(), names: Names::default(), own, connections }
    }

    pub async fn get(&self, uid: Uid) -> Option<Arc<Peer>> {
        let present = || self.present.lock().unwrap_or_else(PoisonError::into_inner);
        let known = |present: &HashMap<Uid, Weak<Peer>>| present.get(&uid).and_then(Weak::upgrade);
        let own = self.own.as_ref().filter(|(own, _)| *own == uid).map(|(_, peer)| peer.clone());
        if let Some(peer) = own.or_else(|| known(&present())) {
            return Some(peer);
        }
        let caller = Caller { owner: self.names.get(uid).await, admin: uid.is_root() || uid == geteuid() };
        let mut present = present();
        let peer = known(&present).unwrap_or_else(|| Peer::new(caller, self.connections));
        present.insert(uid, Arc::downgrade(&peer));
        Some(peer)
    }
}

/// The users behind another node's connection, whose own connections that node bounds.
#[cfg(feature = "cluster")]
#[derive(Default)]
pub struct Connections(Mutex<HashMap<(crate::model::Owner, bool), Arc<Peer>>>);

#[cfg(feature = "cluster")]
impl Connections {
    pub fn get(&self, caller: Caller) -> Arc<Peer> {
        let mut connections = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        connections.entry((caller.owner.clone(), caller.admin)).or_insert_with(|| Peer::new(caller, 0)).clone()
    }
}

impl Peer {
    /// The daemon's own user.
    pub fn own(connections: usize) -> Arc<Self> {
        Self::new(Caller { owner: own_name(), admin: true }, connections)
    }

    fn new(caller: Caller, all_connections: usize) -> Arc<Self> {
        let connection_limit = if caller.admin { all_connections } else { CONNECTIONS.min(all_connections / 4) };
        let [connections, bytes, threads] = [connection_limit, BYTES, THREADS].map(|most| Semaphore::new(most).into());
        Arc::new(Self { caller, connections, connection_limit, bytes, threads })
    }
}
