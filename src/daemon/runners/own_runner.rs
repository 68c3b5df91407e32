//! Starting a runner where nothing else does.

use std::{
    fs, io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::{
        resource::{Resource, rlim_t, setrlimit},
        signal::{SigHandler, Signal, signal},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::Pid,
};

use crate::daemon::process::service;

const SYSTEMD_RUN: &str = "systemd-run";
/// How often systemd is asked for a scope before one runner is started without.
const SCOPE_TRIES: u32 = 3;

pub struct OwnRunner {
    program: PathBuf,
    state: PathBuf,
    /// The limits on descriptors before the daemon raised its own: tasks inherit them.
    descriptors: (rlim_t, rlim_t),
    child: Option<Child>,
    /// How often in a row systemd has given no scope.
    scope_failures: u32,
}

impl OwnRunner {
    pub fn new(state: PathBuf, descriptors: (rlim_t, rlim_t)) -> io::Result<Self> {
        // SAFETY: this installs no handler. A process that inherits an ignored SIGCHLD cannot wait for its children.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(Self { program: std::env::current_exe()?, state, descriptors, child: None, scope_failures: 0 })
    }

    pub fn ensure_started(&mut self) -> io::Result<()> {
        if let Some(child) = &mut self.child {
            let Some(program) = ended_as(child) else { return Ok(()) };
            let status = child.wait()?;
            self.child = None;
            if program == SYSTEMD_RUN {
                log::warn!("systemd gave the runner no scope ({status})");
                self.scope_failures += 1;
            } else {
                log::warn!("the runner ended ({status}); starting another");
                self.scope_failures = 0;
            }
        }
        let manager = service::manager().filter(|_| self.scope_failures < SCOPE_TRIES);
        let mut command = manager.map_or_else(|| Command::new(&self.program), |manager| self.in_scope(manager));
        command.arg("runner").arg("--state").arg(&self.state).arg("--on-demand");
        command.args(manager.map(|_| "--delegated"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).env_remove("NOTIFY_SOCKET").env_remove("DULY_SOCKET");
        let (soft, hard) = self.descriptors;
        // SAFETY: both are plain system calls, which may be made between fork and exec.
        unsafe {
            command.pre_exec(move || Ok(nix::unistd::setsid().and(setrlimit(Resource::RLIMIT_NOFILE, soft, hard))?))
        };
        self.child = Some(command.spawn().inspect_err(|_| self.scope_failures += 1)?);
        Ok(())
    }

    /// In a scope the runner has cgroups to give out, and outlives a restart of the daemon's service. At a shutdown
    /// the daemon must stop first, or it would start another runner and lose more tasks to it.
    fn in_scope(&self, manager: &str) -> Command {
        let mut command = Command::new(SYSTEMD_RUN);
        command.args([manager, "--scope", "--quiet", "--collect", "--description=duly runner and running tasks"]);
        command.args(["--property=Delegate=yes", "--property=Before=duly.service"]).arg(&self.program);
        command
    }
}

/// The name of the program that the child was running when it ended, once it has. The child is left to be reaped.
///
/// `systemd-run` becomes the runner, and both fail with status 1, so only the name tells which of them failed.
fn ended_as(child: &Child) -> Option<String> {
    let pid = Pid::from_raw(child.id() as i32);
    let status = waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT);
    // A death by a real-time signal comes back as an error, since nix has no name for those.
    let has_ended = status != Ok(WaitStatus::StillAlive);
    has_ended.then(|| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim_end().into())
}
