//! Who is at the other end of a connection, and how much of the daemon each user may tie up.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use nix::unistd::{Uid, User, geteuid};
use tokio::sync::Semaphore;

use crate::model::{Caller, MAX_REQUEST, Owner};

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
    own: (Uid, Arc<Peer>),
    /// For all users together.
    connections: usize,
}

impl Peers {
    pub fn new(connections: usize) -> Self {
        Self { present: Mutex::default(), own: (geteuid(), Peer::own(connections)), connections }
    }

    pub async fn get(&self, uid: Uid) -> Option<Arc<Peer>> {
        let present = || self.present.lock().unwrap_or_else(PoisonError::into_inner);
        let known = |present: &HashMap<Uid, Weak<Peer>>| present.get(&uid).and_then(Weak::upgrade);
        if let Some(peer) = (uid == self.own.0).then(|| self.own.1.clone()).or_else(|| known(&present())) {
            return Some(peer);
        }
        // The user database may be on another machine.
        let owner = tokio::task::spawn_blocking(move || name_of(uid)).await.ok()?;
        let mut present = present();
        let peer =
            known(&present).unwrap_or_else(|| Peer::new(Caller { owner, admin: uid.is_root() }, self.connections));
        present.insert(uid, Arc::downgrade(&peer));
        Some(peer)
    }
}

/// The users behind another node's connection, whose own connections that node bounds.
#[cfg(feature = "cluster")]
#[derive(Default)]
pub struct Guests(Mutex<HashMap<(Owner, bool), Arc<Peer>>>);

#[cfg(feature = "cluster")]
impl Guests {
    pub fn get(&self, caller: Caller) -> Arc<Peer> {
        let mut guests = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        guests.entry((caller.owner.clone(), caller.admin)).or_insert_with(|| Peer::new(caller, 0)).clone()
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

pub fn own_name() -> Owner {
    name_of(geteuid())
}

fn name_of(uid: Uid) -> Owner {
    User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name).as_str().into()
}
