//! Which host a user's state folder belongs to, where several hosts share one home folder.
//!
//! The first host to start a daemon takes the usual folder, and names itself in the file `host` there. Each other host
//! has a state folder of its own under `hosts/`.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use nix::{sys::statfs::statfs, unistd::gethostname};
use serde::{Deserialize, Serialize};

use super::paths;

const RECORD: &str = "host";
const OTHER_HOSTS: &str = "hosts";

/// ext4, XFS, Btrfs, ZFS, F2FS, bcachefs, eCryptfs, overlayfs and tmpfs, by their numbers in statfs(2).
const LOCAL_FILE_SYSTEMS: [u32; 9] =
    [0xEF53, 0x5846_5342, 0x9123_683E, 0x2FC1_2FC1, 0xF2F5_2010, 0xCA45_1A4E, 0xF15F, 0x794C_7630, 0x0102_1994];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Host {
    name: String,
    machine_id: Option<String>,
    boot_id: Option<String>,
    /// Whether the folder is on one of this host's own disks.
    is_local: bool,
}

impl Host {
    fn this(folder: &Path) -> Self {
        let id = |path| fs::read_to_string(path).ok().map(|id| id.trim().to_owned()).filter(|id| id.len() >= 32);
        let disk = folder.ancestors().find_map(|folder| statfs(folder).ok());
        Self {
            name: name(),
            machine_id: id("/etc/machine-id"),
            boot_id: id("/proc/sys/kernel/random/boot_id"),
            is_local: disk.is_some_and(|disk| LOCAL_FILE_SYSTEMS.contains(&(disk.filesystem_type().0 as u32))),
        }
    }

    fn recorded_in(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()
    }

    /// No single field is enough. A host can be renamed, a container gets a new name at each start and has no machine id, and
    /// hosts that boot from one image share a machine id.
    fn is(&self, other: &Self) -> bool {
        let is_other_machine = self.machine_id.as_ref().zip(other.machine_id.as_ref()).is_some_and(|(a, b)| a != b);
        let is_same_boot = self.boot_id.is_some() && self.boot_id == other.boot_id;
        self.name == other.name || !is_other_machine && (is_same_boot || self.is_local && other.is_local)
    }
}

pub fn name() -> String {
    gethostname().unwrap_or_default().to_string_lossy().into()
}

/// This host's state folder, given the usual one.
pub fn state_folder(usual: PathBuf) -> PathBuf {
    let owner = Host::recorded_in(&usual);
    if owner.as_ref().is_some_and(|owner| owner.name == name()) {
        return usual;
    }
    let (this, others) = (Host::this(&usual), usual.join(OTHER_HOSTS));
    let mut folders = fs::read_dir(&others).into_iter().flatten().flatten().map(|entry| entry.path());
    let earlier = folders.find(|folder| Host::recorded_in(folder).is_some_and(|owner| owner.is(&this)));
    match (owner, earlier) {
        (Some(owner), _) if owner.is(&this) => usual,
        (_, Some(earlier)) => earlier,
        (None, None) if !is_in_use_elsewhere(&usual) => usual,
        _ => others.join(this.name.replace('/', "_")),
    }
}

/// Whether other hosts may be using the same home folder.
pub fn is_shared(state: &Path) -> bool {
    usual_folder(state).is_some() || state.join(OTHER_HOSTS).exists() || !Host::this(state).is_local
}

/// The usual state folder, if this one is under its `hosts/`.
fn usual_folder(state: &Path) -> Option<&Path> {
    state.parent().filter(|parent| parent.ends_with(OTHER_HOSTS))?.parent()
}

/// duly 0.1 recorded no host. The lock of its runner reaches across hosts, and the runner's socket does not.
fn is_in_use_elsewhere(state: &Path) -> bool {
    let runner = paths::runner_state(state);
    let is_locked = |lock: File| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock));
    File::open(runner.join("lock")).is_ok_and(is_locked)
        && paths::connect(&runner.join("runner.sock")).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

/// Fails if the folder is another host's.
pub fn check(state: &Path) -> io::Result<()> {
    let Some(owner) = Host::recorded_in(state).filter(|owner| !owner.is(&Host::this(state))) else { return Ok(()) };
    let record = state.join(RECORD);
    let (owner, state, record) = (owner.name, state.display(), record.display());
    Err(io::Error::other(format!("the queue in {state} is the host {owner}'s; to move it here, delete {record}")))
}

/// Records that the folder is this host's, unless it is another's. A host that gets a new queue beside an existing one
/// is told so, since it may be the same host under another name.
pub fn claim(state: &Path) -> io::Result<Option<String>> {
    check(state)?;
    let (this, temporary) = (Host::this(state), state.join("host.new"));
    let recorded = Host::recorded_in(state);
    if recorded.as_ref() != Some(&this) {
        // A daemon must start on a full disk too, and the next one tries again.
        _ = fs::write(&temporary, serde_json::to_vec(&this)?).and_then(|()| fs::rename(temporary, state.join(RECORD)));
    }
    Ok(usual_folder(state).filter(|_| recorded.is_none()).map(|usual| {
        let owner = Host::recorded_in(usual).map_or("another host".into(), |owner| format!("the host {}", owner.name));
        let (record, usual, state) = (usual.join(RECORD), usual.display(), state.display());
        format!(
            "the queue in {usual} belongs to {owner}, so {} starts its own in {state}. If the two are one host, run \
             `duly stop`, and delete that new folder and {}",
            this.name,
            record.display()
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str, machine_id: Option<&str>, boot_id: &str, is_local: bool) -> Host {
        Host { name: name.into(), machine_id: machine_id.map(Into::into), boot_id: Some(boot_id.into()), is_local }
    }

    #[test]
    fn hosts_that_share_a_home_are_told_apart_even_with_one_machine_id() {
        let client = host("a", Some("1"), "x", false);
        for other in [host("b", Some("2"), "y", false), host("b", Some("1"), "y", false), host("nfs", None, "y", true)]
        {
            assert!(!client.is(&other) && !other.is(&client), "{other:?}");
        }
    }

    #[test]
    fn a_host_stays_itself_through_a_rename_or_a_new_machine_id() {
        assert!(host("a", Some("1"), "x", true).is(&host("b", Some("1"), "y", true)));
        assert!(host("a", Some("1"), "x", false).is(&host("b", Some("1"), "x", false)));
        assert!(host("a", Some("1"), "x", false).is(&host("a", Some("2"), "y", false)));
        assert!(host("3f2a", None, "x", true).is(&host("9c1e", None, "y", true)));
    }
}
