//! Users' names. The user database may be on another machine, and be away or hang. A user keeps their name meanwhile,
//! or their keys, locks and tasks would be another owner's.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex, PoisonError},
    time::Duration,
};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use nix::unistd::{Uid, User, geteuid};
use tokio::{task::spawn_blocking, time::timeout};

use crate::model::Owner;

/// How long a user whose last name is known waits for the database.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Names(Mutex<HashMap<Uid, Name>>);

#[derive(Default)]
struct Name {
    last: Option<Owner>,
    /// One at a time, so that a database that hangs takes only one thread a user.
    lookup: Option<Shared<BoxFuture<'static, Option<Owner>>>>,
}

impl Names {
    /// The name is looked up each time, since uids are given out anew.
    pub async fn get(&self, uid: Uid) -> Owner {
        let names = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (last, lookup) = {
            let mut names = names();
            let Name { last, lookup } = names.entry(uid).or_default();
            lookup.take_if(|lookup| lookup.clone().now_or_never().is_some());
            let known = last.clone();
            let start = || spawn_blocking(move || look_up(uid, known)).map(|name| name.ok().flatten()).boxed().shared();
            (last.clone(), lookup.get_or_insert_with(start).clone())
        };
        let name = if last.is_some() { timeout(PATIENCE, lookup).await.unwrap_or(last) } else { lookup.await };
        names().entry(uid).or_default().last = name.clone();
        name.unwrap_or_else(|| number(uid))
    }
}

/// A database that is away says "no such user" too. So the last name holds, unless it is now another user's.
fn look_up(uid: Uid, last: Option<Owner>) -> Option<Owner> {
    let is_anothers = |name: &Owner| matches!(User::from_name(name.as_str()), Ok(Some(user)) if user.uid != uid);
    let listed = User::from_uid(uid).ok().flatten().map(|user| user.name.as_str().into());
    listed.or_else(|| last.filter(|name| !is_anothers(name)))
}

fn number(uid: Uid) -> Owner {
    uid.to_string().as_str().into()
}

/// The daemon's own user, if the database listed them when the daemon started.
pub static OWN_NAME: LazyLock<Option<Owner>> = LazyLock::new(|| look_up(geteuid(), None));

pub fn own_name() -> Owner {
    OWN_NAME.clone().unwrap_or_else(|| number(geteuid()))
}
