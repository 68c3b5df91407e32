//! Starting a runner where nothing else does.

use std::{
    io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use nix::sys::resource::{Resource, rlim_t, setrlimit};

use super::service;

pub struct OwnRunner {
    program: PathBuf,
    state: PathBuf,
    /// The limits on descriptors before the daemon raised its own: tasks inherit them.
    descriptors: (rlim_t, rlim_t),
    child: Option<Child>,
    /// The systemd to ask for a scope, until that has failed.
    manager: Option<&'static str>,
}

impl OwnRunner {
    pub fn new(state: PathBuf, descriptors: (rlim_t, rlim_t)) -> io::Result<Self> {
        Ok(Self { program: std::env::current_exe()?, state, descriptors, child: None, manager: service::manager() })
    }

    pub fn ensure_started(&mut self) -> io::Result<()> {
        if let Some(child) = &mut self.child {
            let Some(status) = child.try_wait()? else { return Ok(()) };
            log::warn!("the runner ended ({status}); starting another");
            self.child = None;
            self.manager.take_if(|_| status.code() == Some(1));
        }
        let mut command = self.manager.map_or_else(|| Command::new(&self.program), |manager| self.in_scope(manager));
        command.arg("runner").arg("--state").arg(&self.state).arg("--on-demand");
        command.args(self.manager.map(|_| "--delegated"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).env_remove("NOTIFY_SOCKET").env_remove("DULY_SOCKET");
        let (soft, hard) = self.descriptors;
        // SAFETY: both are plain system calls, which may be made between fork and exec.
        unsafe {
            command.pre_exec(move || Ok(nix::unistd::setsid().and(setrlimit(Resource::RLIMIT_NOFILE, soft, hard))?))
        };
        self.child = Some(command.spawn().inspect_err(|_| self.manager = None)?);
        Ok(())
    }

    /// In a scope the runner has cgroups to give out, and outlives a restart of the daemon's service. At a shutdown
    /// the daemon must stop first, or it would start another runner and lose more tasks to it.
    fn in_scope(&self, manager: &str) -> Command {
        let mut command = Command::new("systemd-run");
        command.args([manager, "--scope", "--quiet", "--collect", "--description=duly runner and running tasks"]);
        command.args(["--property=Delegate=yes", "--property=Before=duly.service"]).arg(&self.program);
        command
    }
}
