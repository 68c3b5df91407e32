//! The loop: requests in, reports out.

use std::{
    collections::BTreeSet,
    io, mem,
    os::fd::OwnedFd,
    path::Path,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signalfd::SignalFd,
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::Pid,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Options,
    disk::Disk,
    link::Link,
    listener::Listener,
    load::{self, Sampler},
    notification::{self, is_notification},
    older::OlderRunner,
    output::{Logs, Reader, Readers},
    poll::{Poller, Ready, Source, Watched},
    process::{Descriptors, Subtree},
    results::Results,
    supervisor::{Destination, Ended, Supervisor},
};
use crate::{
    model::{AttemptId, Id, Incarnation, Raw},
    protocol::{
        paths,
        runner::{Finished, Hello, Launch, Purpose, Report, Request, VERSION, encode},
        stream::{MAX_PAYLOAD, Tag},
    },
};

/// How long a runner that was started on demand waits for its first daemon.
const FIRST_DAEMON: Duration = Duration::from_secs(10);

enum Done {
    Synced(Box<Finished>),
    Saved(io::Result<()>),
    Removed,
}

/// The connected daemon.
struct Control {
    link: Link,
    /// Unless it is in another pid namespace.
    pid: Option<Pid>,
    watches_load: bool,
    daemon_socket: Option<Raw>,
    /// Its numbers for the notify commands that are running.
    notifications: FxHashMap<AttemptId, u64>,
}

impl Control {
    /// A task that sets the variable itself keeps its own.
    fn with_socket(&self, mut launch: Box<Launch>) -> Box<Launch> {
        const NAME: &str = "DULY_SOCKET";
        if !launch.own_env.iter().flat_map(|env| env.variables()).any(|(name, _)| name == NAME) {
            launch.env.splice(..0, self.daemon_socket.clone().map(|socket| (NAME.into(), socket)));
        }
        launch
    }
}

pub struct Server {
    poller: Poller,
    listener: Listener,
    signals: Watched<SignalFd>,
    disk: Disk<Done>,
    supervisor: Supervisor,
    older: Option<OlderRunner>,
    results: Results,
    sampler: Sampler,
    logs: Logs,
    readers: Readers,
    control: Option<Control>,
    epoch: u64,
    /// Attempts that were asked for and have no result yet, the older runner's included.
    unfinished: FxHashSet<AttemptId>,
    /// Clients that left while no daemon was connected.
    detached: BTreeSet<Id>,
    notifications: u64,
    incarnation: Incarnation,
    /// The runners of this boot that the ledger accounts for.
    predecessors: Vec<Incarnation>,
    slots: u32,
    cgroups: bool,
    on_demand: bool,
    expects_daemon_until: Option<Instant>,
    stopping: bool,
    /// For every read. Only the pages that get used take memory.
    scratch: &'static mut [u8],
}

impl Server {
    pub fn new(
        poller: Poller,
        listener: Listener,
        signals: SignalFd,
        descriptors: Descriptors,
        state: &Path,
        socket: &Path,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let claim = || Subtree::claim().inspect_err(|error| log::warn!("attempts get no cgroups: {error}")).ok();
        let subtree = options.delegated.then(claim).flatten();
        let (incarnation, logs, cgroups) = (Incarnation(fastrand::u64(1..)), Logs::open(state)?, subtree.is_some());
        let mut signals = poller.watch(signals, Source::Signals, 0);
        signals.want(Ready::EPOLLIN);
        let folder = paths::runner_folder(state, VERSION);
        let mut results = Results::load(&folder)?;
        let scratch = page_aligned(MAX_PAYLOAD);
        let older = OlderRunner::adopt(&poller, state, socket, VERSION, &mut results, scratch)?;
        let mut supervisor = Supervisor::new(&poller, &folder, &logs, incarnation, descriptors, subtree)?;
        for result in supervisor.ledger().results() {
            if !results.finished.contains_key(&result.attempt) {
                results.keep(result);
            }
        }
        Ok(Self {
            predecessors: supervisor.ledger().predecessors().into(),
            supervisor,
            results,
            disk: Disk::new(&poller)?,
            poller,
            listener,
            signals,
            sampler: Sampler::default(),
            readers: Readers::new(&logs),
            logs,
            control: None,
            epoch: 0,
            unfinished: older.iter().flat_map(|older| older.running.clone()).collect(),
            older,
            detached: BTreeSet::new(),
            notifications: 0,
            incarnation,
            slots: descriptors.slots(),
            cgroups,
            on_demand: options.on_demand,
            expects_daemon_until: options.on_demand.then(|| Instant::now() + FIRST_DAEMON),
            stopping: false,
            scratch,
        })
    }

    pub fn run(mut self) -> anyhow::Result<()> {
        while !self.is_done() {
            let own = [self.listener.next_wake(), self.results.retry_at, self.sampler.due, self.expects_daemon_until];
            let others = [self.supervisor.next_wake(), self.older.as_ref().map(|older| older.check_at)];
            let events = self.poller.wait(own.into_iter().chain(others).flatten().min())?;
            let now = Instant::now();
            // Last, so that an attempt's slot is not given away while events for it are still to come.
            let mut signalled = false;
            for (source, key, ready) in events {
                signalled |= source == Source::Signals;
                self.handle(source, key, ready, now);
            }
            if signalled {
                self.take_signals(now);
            }
            self.after_events(Instant::now());
        }
        // On a full disk this fails, and the ledger tells the next runner the same.
        _ = self.results.exit_cleanly(self.incarnation).inspect_err(|error| log::warn!("{error:#}"));
        Ok(())
    }

    fn is_done(&self) -> bool {
        let expected = self.control.is_some() || self.expects_daemon_until.is_some() || !self.listener.is_quiet();
        let needed = expected || self.supervisor.has_dependants() || self.results.retry_at.is_some();
        // Under systemd, the older runner would be killed at this one's exit.
        let is_idle = !self.supervisor.has_attempts() && self.older.is_none() && self.disk.is_idle();
        is_idle && (self.stopping || (self.on_demand && !needed))
    }

    fn handle(&mut self, source: Source, key: u64, ready: Ready, now: Instant) {
        match source {
            Source::Signals | Source::Older => {}
            Source::SocketFile => self.listener.check_file_soon(now),
            Source::Listener => self.listener.accept(self.control.is_none()),
            Source::Control => _ = self.take_requests(now),
            Source::NewConnection => {
                if let Some((purpose, link, descriptor)) = self.listener.read_purpose(key, self.scratch) {
                    self.admit(purpose, link, descriptor, key, now);
                }
            }
            Source::Reader if ready.contains(Ready::EPOLLHUP) => self.readers.remove(key),
            Source::Reader => self.readers.pump(key, &self.unfinished, self.scratch),
            Source::Client => {
                if self.supervisor.pump_client(Id(key), ready, now, self.scratch) {
                    self.detached.insert(Id(key));
                }
            }
            Source::Stdout | Source::Stderr => {
                let tag = if source == Source::Stdout { Tag::Stdout } else { Tag::Stderr };
                if let Some(attempt) = self.supervisor.read(key as usize, tag, self.scratch) {
                    self.readers.pump_all(attempt, &self.unfinished, self.scratch);
                }
            }
            Source::Accounts => self.supervisor.accounts.take_answers(now),
            Source::Discard => self.supervisor.discard(key, self.scratch),
            Source::Disk => self.disk.take_done().into_iter().for_each(|done| match done {
                Done::Synced(finished) => self.publish(*finished),
                Done::Saved(result) => self.results.saved(result, now),
                Done::Removed => {}
            }),
        }
    }

    fn take_signals(&mut self, now: Instant) {
        // One is enough: epoll reports any other again.
        match self.signals.read_signal() {
            Ok(Some(signal)) if signal.ssi_signo != libc::SIGCHLD as u32 => {
                log::info!("stopping");
                self.stopping = true;
                self.older.iter().for_each(OlderRunner::stop);
                self.supervisor.reap(now, self.scratch);
                self.supervisor.stop(now);
            }
            _ => self.supervisor.reap(now, self.scratch),
        }
    }

    fn admit(&mut self, purpose: Purpose, mut link: Link, descriptor: Option<OwnedFd>, key: u64, now: Instant) {
        match purpose {
            Purpose::Control { version, .. } if version != VERSION => {
                log::warn!(
                    "turned away a daemon of another version; `systemctl reload duly-runner` upgrades the runner"
                )
            }
            Purpose::Control { epoch, .. } if epoch < self.epoch => log::warn!("turned away a former leader"),
            Purpose::Control { epoch, .. } => {
                link.socket.rename(Source::Control, 0);
                self.supervisor.inputs().clear();
                self.unthrottle_all(now);
                let pid = getsockopt(&*link.socket, PeerCredentials).map(|peer| peer.pid()).ok();
                self.control = Some(Control {
                    link,
                    pid: pid.filter(|pid| *pid > 0).map(Pid::from_raw),
                    watches_load: false,
                    daemon_socket: None,
                    notifications: FxHashMap::default(),
                });
                (self.epoch, self.expects_daemon_until) = (epoch, None);
                self.report(&Report::Hello(Box::new(self.hello())));
                self.take_requests(now);
            }
            Purpose::Log { attempt, follow, written } => {
                // The attempt's `Start` may have been sent first and not be read yet.
                while !self.unfinished.contains(&attempt) && self.take_requests(now) {}
                link.socket.rename(Source::Reader, key);
                self.readers.insert(key, Reader::new(link, attempt, follow, written));
                self.readers.pump(key, &self.unfinished, self.scratch);
            }
            Purpose::Attach { task, submitted, setup } => {
                match descriptor.map(|socket| self.supervisor.attach(task, submitted, setup, socket, now)) {
                    Some(Ok(())) => _ = self.detached.remove(&task),
                    Some(Err(error)) => log::warn!("turned away the client of task {task}: {error}"),
                    None => log::warn!("no socket came for the client of task {task}"),
                }
            }
        }
    }

    fn hello(&self) -> Hello {
        let older = self.older.iter().flat_map(|older| &older.clean);
        let clean = self.results.clean.iter().chain(&self.predecessors).chain(older);
        Hello {
            version: VERSION,
            incarnation: self.incarnation,
            clean: Vec::from_iter(FxHashSet::from_iter(clean.copied())),
            running: self.unfinished.iter().copied().collect(),
            finished: self.results.finished.values().cloned().collect(),
            allowed: load::allowed(),
            slots: self.slots,
            cgroups: self.cgroups,
            pid: std::process::id(),
        }
    }

    /// Says whether anything came.
    fn take_requests(&mut self, now: Instant) -> bool {
        let Some(control) = &mut self.control else { return false };
        let mut received = control.link.receive(self.scratch);
        while let Some(control) = &mut self.control {
            match control.link.next_message() {
                Ok(Some(request)) => self.handle_request(request, now),
                Ok(None) => break,
                Err(error) => {
                    log::error!("cannot understand the daemon: {error}");
                    received = Err(error);
                    break;
                }
            }
        }
        received.inspect_err(|_| self.control = None).unwrap_or(false)
    }

    fn handle_request(&mut self, request: Request, now: Instant) {
        let Some(control) = &mut self.control else { return };
        self.older.iter_mut().for_each(|older| older.pass_on(&request));
        match request {
            Request::Start(_) | Request::Notify(_) if self.stopping => {}
            Request::Start(mut launch) => {
                self.supervisor.inputs().complete(&mut launch);
                if !self.results.finished.contains_key(&launch.attempt) && self.unfinished.insert(launch.attempt) {
                    self.supervisor.submit(control.with_socket(launch), now);
                }
            }
            Request::Cancel(attempt) => self.supervisor.cancel(attempt, now),
            Request::Throttle(attempt, throttle) => self.supervisor.throttle(attempt, throttle, now),
            Request::Forget(attempts) => attempts.into_iter().for_each(|attempt| {
                self.results.forget(attempt);
                self.supervisor.ledger().forget(attempt);
            }),
            Request::Unshare(digests) => digests.iter().for_each(|digest| self.supervisor.inputs().forget(digest)),
            Request::Ping(tasks) => self.report(&Report::Pong(tasks)),
            Request::DaemonSocket(socket) => control.daemon_socket = socket,
            Request::MemoryBudget(budget) => self.supervisor.set_memory_budget(budget, now),
            Request::WatchLoad(watches) => control.watches_load = watches,
            Request::RemoveLogs(attempts) => {
                self.remove_logs(|logs| attempts.into_iter().for_each(|attempt| logs.remove(attempt)))
            }
            Request::SweepLogs(sweep) => self.remove_logs(move |logs| logs.sweep(&sweep)),
            Request::Notify(notice) => {
                self.notifications += 1;
                let (number, launch) = (notice.number, notification::launch(*notice, self.notifications));
                control.notifications.insert(launch.attempt, number);
                self.supervisor.submit(control.with_socket(launch.into()), now);
            }
        }
    }

    fn remove_logs(&mut self, remove: impl FnOnce(&Logs) + Send + 'static) {
        let logs = self.logs.clone();
        self.disk.run(move || {
            remove(&logs);
            Done::Removed
        });
    }

    /// Runs timers, starts waiting attempts, and sends reports.
    fn after_events(&mut self, now: Instant) {
        self.listener.tick(now);
        self.expects_daemon_until.take_if(|until| *until <= now);
        self.supervisor.tick(now, self.scratch);
        self.poll_older(now);
        // Results go first, so that the daemon works on them while the next process starts.
        self.send_reports();
        if self.stopping {
            self.supervisor.stop(now);
        }
        self.supervisor.start_waiting(now);
        self.guard_memory(now);
        self.sample_load(now);
        self.send_reports();
        if self.control.is_none() {
            self.unthrottle_all(now);
        }
        if let Some(save) = self.results.next_save(self.control.is_some(), now) {
            self.disk.run(move || Done::Saved(save()));
        }
    }

    /// Throttles end with the connection that they came on. A daemon that connects sends those that it still wants.
    fn unthrottle_all(&mut self, now: Instant) {
        self.supervisor.unthrottle_all(now);
        self.older.iter_mut().for_each(OlderRunner::unthrottle_all);
    }

    fn poll_older(&mut self, now: Instant) {
        let Some(mut older) = self.older.take() else { return };
        let is_due = older.take_check(now);
        let has_ended = is_due && older.has_ended();
        for report in older.exchange(self.control.is_some(), self.scratch) {
            match report {
                Report::Finished(finished) => self.publish(*finished),
                Report::Detached(task) => _ = self.detached.insert(task),
                _ => {}
            }
        }
        let attempts = Vec::from_iter(older.running.iter().copied().filter(|_| is_due));
        if has_ended {
            let before = self.results.finished.len();
            self.older = older.succeed(&mut self.results, self.scratch);
            attempts.iter().for_each(|attempt| _ = self.unfinished.remove(attempt));
            self.unfinished.extend(self.older.iter().flat_map(|older| &older.running));
            // The daemon connects again, and learns from the new `Hello` what became of these attempts.
            self.control.take_if(|_| !attempts.is_empty() || self.results.finished.len() > before);
        } else {
            self.older = Some(older);
        }
        attempts.into_iter().for_each(|attempt| self.readers.pump_all(attempt, &self.unfinished, self.scratch));
    }

    fn send_reports(&mut self) {
        mem::take(&mut self.supervisor.ended).into_iter().for_each(|ended| self.conclude(ended));
        let Some(control) = &mut self.control else { return };
        mem::take(&mut self.detached)
            .into_iter()
            .for_each(|task| encode(&Report::Detached(task), &mut control.link.outbox));
        if control.link.flush(Ready::EPOLLIN).is_err() {
            self.control = None;
        }
    }

    fn guard_memory(&mut self, now: Instant) {
        let elsewhere = self.older.iter().flat_map(|older| &older.usage).map(|(_, usage)| usage.memory).sum();
        if self.supervisor.guard_memory(elsewhere, now) {
            self.sampler.hurry();
        }
    }

    fn sample_load(&mut self, now: Instant) {
        let wanted = self.control.as_ref().is_some_and(|control| control.watches_load || !self.unfinished.is_empty());
        let daemon = self.control.as_ref().and_then(|control| control.pid);
        if wanted {
            self.sampler.start(daemon, now);
        }
        if self.sampler.due.is_some_and(|due| due <= now) {
            if !wanted {
                self.sampler.stop();
            } else if let Some(mut load) = self.sampler.sample(self.supervisor.sample(), daemon, now) {
                load.denied = self.supervisor.take_denied(now);
                load.attempts.retain(|(attempt, _)| !is_notification(*attempt));
                load.attempts.extend(self.older.iter().flat_map(|older| older.usage.iter().cloned()));
                load.crowded = self.supervisor.crowded();
                self.report(&Report::Load(load));
            }
        }
    }

    fn conclude(&mut self, Ended { mut finished, output, uncounted_cpu }: Ended) {
        self.sampler.count_ended(finished.attempt, uncounted_cpu);
        match output {
            Some(Destination::Log(log)) => {
                let end = &mut finished.end;
                (end.output, end.dropped) = (log.output(), log.dropped());
                end.message = end.message.take().or(log.trouble());
                let Some(sync) = log.into_sync() else { return self.publish(finished) };
                self.disk.run(move || {
                    if let Err(error) = sync() {
                        finished.end.message.get_or_insert(format!("its log may be incomplete: {error}"));
                    }
                    Done::Synced(Box::new(finished))
                });
            }
            Some(Destination::Tail(output)) => self.notified(&finished, &output),
            None if is_notification(finished.attempt) => self.notified(&finished, &[]),
            None => self.publish(finished),
        }
    }

    fn notified(&mut self, finished: &Finished, output: &[u8]) {
        self.supervisor.ledger().forget(finished.attempt);
        if let Some(number) = self.control.as_mut().and_then(|control| control.notifications.remove(&finished.attempt))
        {
            self.report(&Report::Notified { number, result: notification::result(&finished.end, output) });
        }
    }

    fn publish(&mut self, finished: Finished) {
        self.unfinished.remove(&finished.attempt);
        self.supervisor.ledger().finish(&finished);
        self.readers.pump_all(finished.attempt, &self.unfinished, self.scratch);
        self.report(&Report::Finished(Box::new(finished.clone())));
        self.results.keep(finished);
    }

    fn report(&mut self, report: &Report) {
        if let Some(control) = &mut self.control {
            encode(report, &mut control.link.outbox);
        }
    }
}

/// The allocator would put it 16 bytes into a page, and to there some AMD processors copy a pipe's pages at a crawl.
fn page_aligned(length: usize) -> &'static mut [u8] {
    const PAGE: usize = 4096;
    let room = vec![0_u8; length + PAGE].leak();
    let start = room.as_ptr().align_offset(PAGE);
    &mut room[start..][..length]
}
