//! What a daemon needs whether it is alone or a node: its folders, its socket, its runner and its signals.

pub mod listener;
pub mod logging;
pub mod options;
pub mod service;

use std::{
    fs::{File, TryLockError},
    os::unix::net,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    signal::SigSet,
};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::listener::Listener;
use super::{
    Options,
    http::Scrapes,
    runners::{link::Address, own_runner::OwnRunner},
};
use crate::{
    model::Settings,
    protocol::{host, paths},
};

pub struct Process {
    pub settings: Arc<Settings>,
    pub socket: PathBuf,
    options: Options,
    state: PathBuf,
    inherited: Option<net::UnixListener>,
    listener: Option<Listener>,
    /// Taken from the start, so that an early one does not end the daemon.
    hangups: Option<Signal>,
}

impl Process {
    pub fn new(options: Options, inherited: Option<net::UnixListener>) -> Result<Self> {
        let hangups = Some(signal(SignalKind::hangup())?);
        // Whoever started the daemon may have blocked the signals that stop it.
        SigSet::empty().thread_set_mask()?;
        let state = options.state.clone().map_or_else(paths::user_state, Ok)?;
        claim(&state, &options)?;
        let passed = inherited.as_ref().and_then(|listener| Some(listener.local_addr().ok()?.as_pathname()?.into()));
        let socket = passed.or(options.socket.clone()).unwrap_or_else(|| paths::socket(&state));
        let settings =
            Arc::new(Settings { socket: Some(socket.clone().into_os_string().into()), ..options.settings()? });
        Ok(Self { settings, socket, options, state, inherited, listener: None, hangups })
    }

    /// A machine's own store and a copy of a cluster's never share a state folder, where their ids would meet.
    pub fn store_folder(&self) -> Result<PathBuf> {
        let (ours, other, advice) = match self.settings.cluster {
            None => ("store", "replica", "is a cluster node's, and the configuration has no [cluster]"),
            Some(_) => ("replica", "store", "holds one machine's queue, which `duly export` and `import` can move"),
        };
        let state = self.state.display();
        ensure!(!self.state.join(other).exists(), "{state} {advice}; give this daemon an empty state folder");
        Ok(self.state.join(ours))
    }

    pub fn listen(&mut self) -> Result<Listener> {
        let listener = Listener::new(&self.socket, self.inherited.take());
        let listener = listener.with_context(|| format!("cannot listen on {}", self.socket.display()))?;
        Ok(self.listener.insert(listener).clone())
    }

    /// Where the runner is, and how to start it if nothing else does. Also raises the limit on descriptors, and
    /// returns it.
    pub fn runner(&self) -> Result<(Address, Option<OwnRunner>, u64)> {
        let inherited @ (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most).context("cannot raise the limit on open files")?;
        let state = paths::runner_state(&self.state);
        let (socket, own) = match self.options.runner_socket.clone() {
            Some(socket) => (socket, None),
            None => (paths::runner_socket(&state), Some(OwnRunner::new(state, inherited)?)),
        };
        Ok((Address::socket(socket), own, most))
    }

    /// SIGTERM and SIGINT call `stop`. SIGHUP reads the configuration again and, if it is valid, calls `configure`.
    pub fn on_signals(
        &mut self,
        mut scrapes: Scrapes,
        stop: impl Fn() + Clone + Send + 'static,
        configure: impl Fn(Arc<Settings>) + Send + 'static,
    ) -> Result<()> {
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signals, stop) = (signal(kind)?, stop.clone());
            tokio::spawn(async move { signals.recv().await.map(|()| stop()) });
        }
        let mut hangups = self.hangups.take().expect("signals are set up once");
        let (options, first) = (self.options.clone(), self.settings.clone());
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                let began = NotifyState::monotonic_usec_now().into_iter().chain([NotifyState::Reloading]);
                service::report(&Vec::from_iter(began));
                let status = match reload(&options, &first, &mut scrapes).await {
                    Ok(settings) => {
                        configure(settings.into());
                        log::info!("reloaded the configuration");
                        ""
                    }
                    Err(error) => {
                        log::error!("keeping the old configuration: {error:#}");
                        "The last reload was refused; the old configuration stays."
                    }
                };
                service::report(&[NotifyState::Ready, NotifyState::Status(status)]);
            }
        });
        Ok(())
    }

    pub async fn finish(self) {
        service::report(&[NotifyState::Stopping]);
        self.listener.iter().for_each(Listener::close);
        // The last answers and commands are with the tasks that write them.
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Whether a daemon holds the lock on the store in this state folder.
pub fn is_using(state: &Path) -> bool {
    let is_locked = |folder: File| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock));
    ["store", "replica"].iter().any(|name| File::open(state.join(name)).is_ok_and(is_locked))
}

/// Fails if the state folder is another user's or another host's. Only a user's own folder is tied to a host.
fn claim(state: &Path, options: &Options) -> Result<()> {
    let is_user_service = service::is_supervised() && options.runner_socket.is_none();
    if !is_user_service && !paths::user_state().is_ok_and(|own| own == state) {
        return Ok(paths::check_owner_if_present(state).and_then(|()| host::check(state))?);
    }
    paths::check_owner(state)?;
    std::fs::create_dir_all(state).with_context(|| format!("cannot use {}", state.display()))?;
    host::claim(state)?.inspect(|news| log::warn!("{news}"));
    Ok(())
}

async fn reload(options: &Options, first: &Settings, scrapes: &mut Scrapes) -> Result<Settings> {
    let settings = Settings { socket: first.socket.clone(), ..options.settings()? };
    let fixed = |settings: &Settings| {
        settings.cluster.clone().map(|cluster| crate::model::Cluster { labels: Default::default(), ..cluster })
    };
    ensure!(fixed(&settings) == fixed(first), "a change to [cluster], but for its labels, takes a restart");
    scrapes.listen(settings.metrics).await?;
    Ok(settings)
}
