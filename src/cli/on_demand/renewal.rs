//! Replacing a daemon on demand that is held back by the command that happened to start it.
//!
//! It is replaced only by a client that is freer in some way and less free in none, so two clients never take turns.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use anyhow::Result;
use nix::{
    poll::PollTimeout,
    sys::{
        signal::{Signal, kill},
        socket::{self, AddressFamily, SockFlag, SockType, UnixAddr, getsockopt, sockopt::PeerCredentials},
    },
    unistd::{Pid, geteuid},
};

use super::restrictions::{Excess, Restrictions};
use crate::{
    cli::{
        client::{Client, address::Address},
        commands::control::{await_exit, watch},
        on_demand,
        render::output::{joined, note},
    },
    daemon::logging,
    model::Settings,
    protocol::paths,
};

/// How long a runner with no tasks may take to follow its daemon, in milliseconds.
const RUNNER_EXIT: u16 = 5_000;

/// A daemon or a runner that this program started on demand, compared with this client.
struct Comparison {
    pid: u32,
    exit: OwnedFd,
    excess: Vec<Excess>,
    /// Whether this client would hold its successor back in another way.
    is_freer: bool,
}

/// For a command that submits work, or asks how the daemon is. A task replaces none, since what it starts ends with it.
pub fn renewed(client: Client) -> Result<Client> {
    if let Address::Own(state) = &client.address
        && env::var_os("DULY_TASK_ID").is_none()
        && compare(state).iter().flatten().any(Comparison::is_held_back)
    {
        renew(state)?;
    }
    Ok(client)
}

fn renew(state: &Path) -> Result<()> {
    // Another client may have done it meanwhile.
    let turn = on_demand::take_turn(state)?;
    let [daemon, runner] = compare(state);
    let runner = runner.filter(Comparison::is_held_back);
    let both = || daemon.iter().chain(&runner);
    // The runner of a daemon that was started by hand stays for as long as that daemon does.
    if !both().any(Comparison::is_held_back) || daemon.is_none() && paths::connect(&paths::socket(state)).is_ok() {
        return Ok(());
    }
    let advice = if both().any(|process| process.is_freer) || !is_configuration_valid() {
        "run `duly stop` while no task runs, and start it from a shell with no such restriction"
    } else if runner.as_ref().is_some_and(|runner| has_children(runner.pid)) {
        "the first submission that finds no task running replaces it"
    } else {
        if let Some(daemon) = &daemon {
            kill(Pid::from_raw(daemon.pid as i32), Signal::SIGTERM).ok();
            await_exit(&daemon.exit, PollTimeout::NONE)?;
        }
        runner.iter().try_for_each(|runner| await_exit(&runner.exit, RUNNER_EXIT.into()))?;
        return on_demand::start(state, &turn).map(drop);
    };
    let mut felt = Vec::from_iter(both().flat_map(|process| &process.excess).filter(|e| e.is_felt).map(|e| &e.what));
    felt.sort();
    felt.dedup();
    if !felt.is_empty() {
        note!("duly: the daemon was started with {}, which applies to its tasks; {advice}", joined(felt, ", "));
    }
    Ok(())
}

/// The daemon and the runner.
fn compare(state: &Path) -> [Option<Comparison>; 2] {
    let Some(ours) = Restrictions::of(std::process::id()) else { return [None, None] };
    let sockets = [(paths::socket(state), true), (paths::runner_socket(&paths::runner_state(state)), false)];
    sockets.map(|(socket, is_daemon)| {
        let pid = listener(&socket)?;
        // Replacing another version is `outdated`'s business.
        fs::read_link(format!("/proc/{pid}/exe"))
            .ok()
            .filter(|file| env::current_exe().is_ok_and(|own| own == *file))?;
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        variable(&environment, logging::FILE_VARIABLE)?;
        let (exit, theirs) = (watch(pid).ok()?, Restrictions::of(pid)?);
        let (mut excess, mut is_freer) = (theirs.beyond(&ours), !ours.beyond(&theirs).is_empty());

        let read = variable(&environment, "XDG_CONFIG_HOME").map(|folder| folder.join(paths::CONFIGURATION));
        let wanted = paths::user_config().ok();
        if is_daemon && read != wanted && resolved(&read) != resolved(&wanted) {
            is_freer |= resolved(&read).is_some();
            let what = |file: PathBuf| format!("another configuration than {}", file.display());
            excess.extend(resolved(&wanted).map(|file| Excess { what: what(file), is_felt: true }));
        }
        Some(Comparison { pid, exit, excess, is_freer })
    })
}

impl Comparison {
    fn is_held_back(&self) -> bool {
        !self.excess.is_empty()
    }
}

/// The process of this user that listens at a socket. It does not wait for one that hangs.
fn listener(path: &Path) -> Option<u32> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let (socket, path) =
        (socket::socket(AddressFamily::Unix, SockType::Stream, flags, None).ok()?, paths::ShortPath::new(path).ok()?);
    socket::connect(socket.as_raw_fd(), &UnixAddr::new(path.as_ref()).ok()?).ok()?;
    let peer = getsockopt(&socket, PeerCredentials).ok()?;
    (peer.uid() == geteuid().as_raw()).then_some(peer.pid() as u32)
}

fn variable<'a>(environment: &'a [u8], name: &str) -> Option<&'a Path> {
    let mut variables = environment.split(|byte| *byte == 0);
    let value = variables.find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(Path::new(OsStr::from_bytes(value)))
}

/// The file, if there is one.
fn resolved(file: &Option<PathBuf>) -> Option<PathBuf> {
    file.as_ref()?.canonicalize().ok()
}

/// A daemon that works is better than one that cannot start.
fn is_configuration_valid() -> bool {
    let bytes = paths::user_config().and_then(fs::read).unwrap_or_default();
    Settings::parse("", &bytes).is_ok_and(|settings| settings.check().is_ok())
}

fn has_children(pid: u32) -> bool {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.any(|thread| fs::read(thread.path().join("children")).is_ok_and(|pids| !pids.is_empty()))
}
