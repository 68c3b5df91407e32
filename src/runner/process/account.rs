//! The users that tasks run as.

use std::{ffi::CString, io, path::PathBuf};

use nix::unistd::{Gid, Uid, User, geteuid, getgrouplist};

const NO_GROUP: Gid = Gid::from_raw(65_534);

pub struct Account {
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    /// Only for another user than the runner's.
    pub groups: Vec<libc::gid_t>,
    pub home: PathBuf,
    pub shell: PathBuf,
    /// Whether this is another user than the runner's.
    pub foreign: bool,
    /// Whether the user database has an entry for it.
    pub listed: bool,
}

impl Account {
    /// By name, or by uid, which needs no entry in the user database. It may take any time.
    pub fn find(name: &str) -> io::Result<Self> {
        let number = name.parse().ok().filter(|uid| *uid != u32::MAX).map(Uid::from_raw);
        let user = match (User::from_name(name)?, number) {
            (None, Some(uid)) => User::from_uid(uid)?,
            (user, _) => user,
        };
        let listed = user.is_some();
        let (name, uid, gid, home, shell) = match (user, number) {
            (Some(user), _) => (user.name, user.uid, user.gid, user.dir, user.shell),
            (None, Some(uid)) => (name.into(), uid, NO_GROUP, "/".into(), "/bin/sh".into()),
            (None, None) => {
                return Err(io::Error::new(io::ErrorKind::NotFound, "there is no such user on this machine"));
            }
        };
        let foreign = uid != geteuid();
        let groups = if foreign { getgrouplist(&CString::new(name.as_str())?, gid)? } else { Vec::new() };
        let groups = groups.into_iter().map(Gid::as_raw).collect();
        Ok(Self { name, uid, gid, groups, home, shell, foreign, listed })
    }
}
