//! Replacing a daemon on demand that has inherited restrictions from the command that happened to start it.
//!
//! A client replaces the daemon only if the client has no restriction that the daemon lacks. Otherwise two clients
//! could go on replacing each other's daemons.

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

use super::restrictions::{ExtraRestriction, Restrictions};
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

/// How long an idle runner gets to exit after its daemon, and then after SIGTERM, in milliseconds.
const RUNNER_EXIT: (u16, u16) = (1_000, 5_000);

/// A daemon or a runner that this program started on demand, compared with this client.
struct Comparison {
    pid: u32,
    exit: OwnedFd,
    extra: Vec<ExtraRestriction>,
    /// Whether this client has restrictions that the process lacks, and would pass them on to a new one.
    client_has_others: bool,
}

/// For a command that submits work, or asks how the daemon is. A command inside a task replaces nothing, since
/// the new daemon would be ended with the task.
pub fn renewed(client: Client) -> Result<Client> {
    if let Address::Own(state) = &client.address
        && env::var_os("DULY_TASK_ID").is_none()
        && compare(state).iter().flatten().any(Comparison::is_restricted)
    {
        renew(state)?;
    }
    Ok(client)
}

fn renew(state: &Path) -> Result<()> {
    // Another client may have done it meanwhile.
    let lock = on_demand::lock_startup(state)?;
    let [daemon, runner] = compare(state);
    let runner = runner.filter(Comparison::is_restricted);
    let both = || daemon.iter().chain(&runner);
    // The runner of a daemon that was started by hand stays for as long as that daemon does.
    if !both().any(Comparison::is_restricted) || daemon.is_none() && paths::connect(&paths::socket(state)).is_ok() {
        return Ok(());
    }
    let advice = if both().any(|process| process.client_has_others) || !is_configuration_valid() {
        "run `duly stop` while no task runs, and start it from a shell with no such restriction"
    } else if runner.as_ref().is_some_and(|runner| has_children(runner.pid)) {
        "the first submission that finds no task running replaces it"
    } else {
        if let Some(daemon) = &daemon {
            kill(Pid::from_raw(daemon.pid as i32), Signal::SIGTERM).ok();
            await_exit(&daemon.exit, PollTimeout::NONE)?;
        }
        runner.iter().try_for_each(end_if_idle)?;
        return on_demand::start(state, &lock).map(drop);
    };
    let mut noticeable =
        Vec::from_iter(both().flat_map(|process| &process.extra).filter(|e| e.is_noticeable).map(|e| &e.what));
    noticeable.sort();
    noticeable.dedup();
    if !noticeable.is_empty() {
        note!("duly: the daemon was started with {}, which applies to its tasks; {advice}", joined(noticeable, ", "));
    }
    Ok(())
}

/// An idle runner exits after its daemon, unless a `duly run` is waiting there. That client attaches to the next runner.
fn end_if_idle(runner: &Comparison) -> nix::Result<()> {
    if !await_exit(&runner.exit, RUNNER_EXIT.0.into())? && !has_children(runner.pid) {
        kill(Pid::from_raw(runner.pid as i32), Signal::SIGTERM).ok();
        await_exit(&runner.exit, RUNNER_EXIT.1.into())?;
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
        let (mut extra, mut client_has_others) = (theirs.beyond(&ours), !ours.beyond(&theirs).is_empty());

        let read = variable(&environment, "XDG_CONFIG_HOME").map(|folder| folder.join(paths::CONFIGURATION));
        let wanted = paths::user_config().ok();
        if is_daemon && read != wanted && resolved(&read) != resolved(&wanted) {
            client_has_others |= resolved(&read).is_some();
            let what = |file: PathBuf| format!("another configuration than {}", file.display());
            extra.extend(resolved(&wanted).map(|file| ExtraRestriction { what: what(file), is_noticeable: true }));
        }
        Some(Comparison { pid, exit, extra, client_has_others })
    })
}

impl Comparison {
    fn is_restricted(&self) -> bool {
        !self.extra.is_empty()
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
