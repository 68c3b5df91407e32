//! After an upgrade: the runner of an older version, which finishes its attempts while this one starts the new ones.
//!
//! This runner connects to it in the daemon's place and reports its attempts as its own, so the daemon sees one runner.
//! The two share `logs`, and this runner serves all of them. The older runner may have adopted a still older one.

mod connection;
mod ended;

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rustc_hash::FxHashSet;

use self::connection::{Address, Connection};
use super::{poll::Poller, results::Results};
use crate::{
    model::{AttemptId, Id, Incarnation, Usage},
    protocol::{
        paths,
        runner::{Hello, Report, Request, VERSION},
    },
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
/// How often to look for its exit, and for new output in its logs.
const CHECK_EVERY: Duration = Duration::from_millis(200);

/// Whether a runner of this version holds its lock.
pub fn is_running(state: &Path, version: u32) -> bool {
    let lock = File::open(paths::runner_folder(state, version).join("lock"));
    lock.is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

pub fn any_is_running(state: &Path) -> bool {
    (1..VERSION).any(|version| is_running(state, version))
}

pub struct OlderRunner {
    poller: Poller,
    state: PathBuf,
    address: Address,
    /// Closed once it has no attempts, which lets it exit.
    connection: Option<Connection>,
    pid: Pid,
    /// Its incarnation, and those that it vouches for: an attempt of theirs that it did not list never started.
    pub clean: Vec<Incarnation>,
    pub running: FxHashSet<AttemptId>,
    /// Those that may be throttled, which at first is all of them.
    throttled: FxHashSet<AttemptId>,
    /// Its results that no daemon has committed.
    uncommitted: FxHashSet<AttemptId>,
    /// What its attempts use, by its last sample.
    pub usage: Vec<(AttemptId, Usage)>,
    /// Tasks whose clients were sent over to this runner.
    moved: FxHashSet<Id>,
    pub check_at: Instant,
}

impl OlderRunner {
    /// Connects to the newest running runner of a version below `version`. The results of any newer one that has
    /// ended go into `results`, and the processes that it left are killed.
    pub fn adopt(
        poller: &Poller,
        state: &Path,
        socket: &Path,
        version: u32,
        results: &mut Results,
        scratch: &mut [u8],
    ) -> Result<Option<Self>> {
        for version in (1..version).rev() {
            let address = Address { socket: socket.into(), version };
            let Some((connection, hello)) = handshake(poller, state, &address, scratch)? else {
                ended::take_over(&paths::runner_folder(state, version), version, results)?;
                continue;
            };
            log::info!("the older runner (pid {}) goes on with its {} running", hello.pid, hello.running.len());
            let uncommitted = hello.finished.iter().map(|finished| finished.attempt).collect();
            hello.finished.into_iter().for_each(|finished| results.keep(finished));
            return Ok(Some(Self {
                poller: poller.clone(),
                state: state.into(),
                address,
                connection: Some(connection),
                pid: Pid::from_raw(hello.pid as i32),
                clean: hello.clean.into_iter().chain([hello.incarnation]).collect(),
                throttled: hello.running.iter().copied().collect(),
                running: hello.running.into_iter().collect(),
                uncommitted,
                usage: Vec::new(),
                moved: FxHashSet::default(),
                check_at: Instant::now(),
            }));
        }
        Ok(None)
    }

    /// Passes on as much of a daemon's request as concerns the older runner.
    pub fn pass_on(&mut self, request: &Request) {
        let request = match request {
            Request::Cancel(attempt) if self.running.contains(attempt) => request.clone(),
            Request::Throttle(attempt, _) if self.running.contains(attempt) => {
                self.throttled.insert(*attempt);
                request.clone()
            }
            Request::Forget(attempts) if !self.uncommitted.is_empty() => {
                Request::Forget(attempts.iter().copied().filter(|attempt| self.uncommitted.remove(attempt)).collect())
            }
            Request::Start(launch) if launch.attached && !self.running.contains(&launch.attempt) => {
                return self.move_client(launch.attempt.task);
            }
            _ => return,
        };
        self.connection.iter_mut().for_each(|connection| connection.send(&request));
    }

    pub fn unthrottle_all(&mut self) {
        for attempt in self.throttled.drain() {
            self.connection.iter_mut().for_each(|connection| connection.send(&Request::Throttle(attempt, None)));
        }
    }

    /// A `duly run` that was queued at the upgrade is attached to the older runner. When its socket closes it attaches
    /// again, and so reaches this runner.
    fn move_client(&mut self, task: Id) {
        self.moved.extend(self.connection.is_some().then_some(task));
        let address = self.address.clone();
        _ = thread::Builder::new().spawn(move || address.replace_client(task));
    }

    /// Exchanges messages, and returns its `Finished` and `Detached` reports.
    pub fn exchange(&mut self, daemon_is_connected: bool, scratch: &mut [u8]) -> Vec<Report> {
        let mut reports = Vec::new();
        while let Some(connection) = &mut self.connection {
            match connection.next_report(scratch) {
                Ok(None) => break,
                Ok(Some(Report::Load(load))) => self.usage = load.attempts,
                Ok(Some(Report::Detached(task))) if self.moved.contains(&task) => {}
                Ok(Some(report)) => {
                    if let Report::Finished(finished) = &report {
                        self.running.remove(&finished.attempt);
                        self.uncommitted.insert(finished.attempt);
                    }
                    reports.push(report);
                }
                // From now on it saves its results, which are read when it has ended.
                Err(error) => {
                    log::info!("lost the older runner (pid {}): {error}", self.pid);
                    self.connection = None;
                }
            }
        }
        self.usage.retain(|(attempt, _)| self.running.contains(attempt));
        if self.running.is_empty() && (self.uncommitted.is_empty() || !daemon_is_connected) {
            self.connection = None;
        }
        reports
    }

    /// Ends its attempts, and then it exits.
    pub fn stop(&self) {
        if !self.has_ended() {
            _ = kill(self.pid, Signal::SIGTERM);
        }
    }

    /// Says whether the next check is due, and if so plans the one after.
    pub fn take_check(&mut self, now: Instant) -> bool {
        let is_due = self.check_at <= now;
        if is_due {
            self.check_at = now + CHECK_EVERY;
        }
        is_due
    }

    pub fn has_ended(&self) -> bool {
        !is_running(&self.state, self.address.version)
    }

    /// Once it has ended: takes over what it left, which may include a still older runner.
    pub fn succeed(self, results: &mut Results, scratch: &mut [u8]) -> Option<Self> {
        let Address { socket, version } = &self.address;
        let next = Self::adopt(&self.poller, &self.state, socket, version + 1, results, scratch);
        next.inspect_err(|error| log::error!("cannot take over from the older runner: {error:#}")).ok()?
    }
}

/// Returns nothing if the runner is not running, or exits meanwhile.
fn handshake(
    poller: &Poller,
    state: &Path,
    address: &Address,
    scratch: &mut [u8],
) -> Result<Option<(Connection, Hello)>> {
    let (deadline, mut connection) = (Instant::now() + HELLO_TIMEOUT, None);
    while is_running(state, address.version) {
        ensure!(
            Instant::now() < deadline,
            "an older `duly runner` is using {} and does not answer; tasks wait until it does, or is killed",
            state.display()
        );
        if let Some(mut open) = connection.take().or_else(|| Connection::open(poller, address).ok()) {
            match open.next_report(scratch) {
                Ok(Some(Report::Hello(hello))) => return Ok(Some((open, *hello))),
                Ok(_) => connection = Some(open),
                Err(_) => {}
            }
        }
        thread::sleep(Duration::from_millis(2));
    }
    Ok(None)
}
