//! What a process has inherited and cannot undo, and so passes on to every task below it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
    ptr,
};

use nix::unistd::{User, geteuid};

use crate::model::Rlimit;

/// The inode of the machine's own user namespace, which is fixed.
const FIRST_USER_NAMESPACE: u64 = 0xEFFF_FFFD;
/// duly has no use for more open files than this.
const PLENTY_OF_FILES: u64 = 1 << 17;

pub struct Restrictions {
    nice: i32,
    /// Empty if this process may not read them.
    limits: BTreeMap<Rlimit, libc::rlimit>,
    group: u32,
    groups: BTreeSet<u32>,
    /// Each of the ways to be shut in that applies, in words.
    sandbox: Vec<&'static str>,
}

/// A way in which one process is more restricted than another.
pub struct ExtraRestriction {
    pub what: String,
    /// Whether a command would notice. It does not notice a hard limit that is above its own soft one.
    pub is_noticeable: bool,
}

impl Restrictions {
    pub fn of(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let numbers = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            line.split_whitespace().flat_map(str::parse::<u32>)
        };
        let namespace = |pid: u32, kind| fs::metadata(format!("/proc/{pid}/ns/{kind}")).ok().map(|file| file.ino());
        let differs = |kind| namespace(1, kind).is_some_and(|usual| namespace(pid, kind) != Some(usual));
        // SAFETY: neither call takes a pointer.
        let (nice, policy) =
            unsafe { (libc::getpriority(libc::PRIO_PROCESS, pid), libc::sched_getscheduler(pid as _)) };
        let sandbox = [
            (policy == libc::SCHED_IDLE, "the idle scheduling policy"),
            (numbers("NoNewPrivs:").any(|set| set > 0), "no way to gain privileges"),
            (numbers("Seccomp:").any(|mode| mode > 0), "a seccomp filter"),
            (namespace(pid, "user").is_some_and(|inode| inode != FIRST_USER_NAMESPACE), "a user namespace"),
            (differs("mnt"), "a mount namespace"),
            (differs("net"), "a network namespace"),
        ];
        let limits = Rlimit::ALL.iter().filter_map(|&limit| {
            let mut values = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: the pointer outlives the call.
            let result = unsafe { libc::prlimit(pid as _, limit.resource() as _, ptr::null(), &mut values) };
            (result == 0).then_some((limit, values))
        });
        let group = numbers("Gid:").next()?;
        Some(Self {
            nice: nice.max(0),
            limits: limits.collect(),
            group,
            groups: numbers("Groups:").chain([group]).collect(),
            sandbox: sandbox.into_iter().filter_map(|(applies, what)| applies.then_some(what)).collect(),
        })
    }

    pub fn beyond(&self, other: &Self) -> Vec<ExtraRestriction> {
        let is_login_group =
            |group| User::from_uid(geteuid()).ok().flatten().is_some_and(|user| user.gid.as_raw() == group);
        let noticeable = [
            (self.nice > other.nice).then(|| format!("niceness {}", self.nice)),
            (self.group != other.group && is_login_group(other.group)).then(|| format!("the group {}", self.group)),
            other.groups.difference(&self.groups).next().map(|group| format!("no membership of the group {group}")),
        ];
        let sandbox = self.sandbox.iter().filter(|what| !other.sandbox.contains(what)).map(ToString::to_string);
        let noticeable =
            noticeable.into_iter().flatten().chain(sandbox).map(|what| ExtraRestriction { what, is_noticeable: true });
        let limits = self.limits.iter().filter_map(|(limit, libc::rlimit { rlim_max: hard, .. })| {
            let theirs = other.limits.get(limit)?;
            let is_lower = *hard < theirs.rlim_max && (*limit != Rlimit::Nofile || *hard < PLENTY_OF_FILES);
            let what = || format!("a hard `{}` limit of {hard}", format!("{limit:?}").to_lowercase());
            is_lower.then(|| ExtraRestriction { what: what(), is_noticeable: *hard < theirs.rlim_cur })
        });
        noticeable.chain(limits).collect()
    }
}
