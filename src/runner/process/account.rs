//! The users that tasks run as.

use std::{
    ffi::CString,
    io,
    path::PathBuf,
    rc::Rc,
    time::{Duration, Instant},
};

use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist};
use rustc_hash::FxHashMap;

use crate::model::Owner;

const NO_GROUP: Gid = Gid::from_raw(65_534);

pub struct Account {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<libc::gid_t>,
    pub home: PathBuf,
    pub shell: PathBuf,
    /// Whether this is another user than the runner's.
    pub foreign: bool,
}

impl Account {
    /// By name, or by uid, which needs no entry in the user database.
    pub fn find(name: &str) -> io::Result<Self> {
        let number = name.parse().ok().filter(|uid| *uid != u32::MAX).map(Uid::from_raw);
        let user = match (User::from_name(name)?, number) {
            (None, Some(uid)) => User::from_uid(uid)?,
            (user, _) => user,
        };
        let (name, uid, gid, home, shell) = match (user, number) {
            (Some(user), _) => (user.name, user.uid, user.gid, user.dir, user.shell),
            (None, Some(uid)) => (name.into(), uid, NO_GROUP, "/".into(), "/bin/sh".into()),
            (None, None) => return Err(io::Error::other("there is no such user on this machine")),
        };
        let groups = getgrouplist(&CString::new(name.as_str())?, gid)?.into_iter().map(Gid::as_raw).collect();
        Ok(Self { name, uid, gid, groups, home, shell, foreign: uid != geteuid() })
    }
}

/// A look-up can cost more than a short task, so its answer is used for a moment.
#[derive(Default)]
pub struct Accounts {
    known: FxHashMap<Owner, (Instant, Rc<Account>)>,
}

impl Accounts {
    const FRESH: Duration = Duration::from_secs(1);

    pub fn find(&mut self, owner: &Owner, now: Instant) -> io::Result<Rc<Account>> {
        if let Some((_, account)) = self.known.get(owner).filter(|(found_at, _)| now < *found_at + Self::FRESH) {
            return Ok(account.clone());
        }
        let account = Rc::new(Account::find(owner.as_str())?);
        self.known.insert(owner.clone(), (now, account.clone()));
        Ok(account)
    }
}
