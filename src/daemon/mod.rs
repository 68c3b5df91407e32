//! The process around the scheduler: it feeds it events, stores what it decides, and only then acts on that.
//!
//! One thread runs the loop, the HTTP server and the link to the runner; another writes the store; large requests and
//! reads of the store borrow more.

mod ahead;
mod clock;
mod committer;
mod core;
mod events;
mod http;
mod launch;
mod link;
mod mailbox;
mod metrics;
mod notifier;
mod options;
mod outbox;
mod runners;
mod service;
mod watchers;

use std::{
    env, fs,
    io::{self, Write},
    os::unix::net::UnixListener,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use nix::sys::{
    resource::{Resource, getrlimit, setrlimit},
    stat::{Mode, umask},
};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc::UnboundedReceiver,
};

use self::{
    clock::Alarm,
    core::Core,
    http::{App, Scrapes},
    link::{Address, OwnRunner},
    mailbox::{Letter, Mailbox},
};
pub use self::{options::Options, service::start_logging};
use crate::{
    model::{Node, Span, Time, Wall},
    protocol::paths,
    store::Writer,
};

pub fn main(options: Options) -> Result<()> {
    service::start_logging();
    let options = options.absolute()?;
    env::set_current_dir("/")?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(options, service::inherited_socket()?));
    runtime.shutdown_background();
    result
}

async fn serve(options: Options, inherited: Option<UnixListener>) -> Result<()> {
    let hangups = signal(SignalKind::hangup())?;
    let settings = Arc::new(options.settings()?);
    let state = options.state.clone().map_or_else(paths::user_state, Ok)?;
    let passed = inherited.as_ref().and_then(|listener| Some(listener.local_addr().ok()?.as_pathname()?.into()));
    let socket = passed.or(options.socket.clone()).unwrap_or_else(|| paths::socket(&state));
    let folder = state.join("store");
    let advise = |error: crate::store::Error| anyhow!(error.advice(&folder));

    let writer = Writer::open(service::take_store(&folder, &socket)?).map_err(advise)?;
    let (store, (mailbox, letters)) = (writer.store().clone(), Mailbox::new());
    let reports = mailbox.clone();
    let batches = committer::start(writer, move |committed| reports.tell(|core| core.committed(committed)))?;
    let app = Arc::new(App::new(mailbox.clone(), store.clone()));
    let mut core = Core::recover(store, batches, settings.clone(), app.user.clone()).map_err(advise)?;
    service::return_memory();
    let counts = core.survey().counts();

    let mut scrapes = Scrapes::new(app.clone());
    scrapes.listen(settings.metrics).await?;
    let socket_file = inherited.is_none().then(|| socket.clone());
    let listener = inherited.map_or_else(|| service::listen(&socket), Ok)?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let descriptors = connect_runner(&options, &state, &mut core, &mailbox)?;
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, mailbox) = (signal(kind)?, mailbox.clone());
        tokio::spawn(async move { signals.recv().await.map(|()| mailbox.tell(Core::stop)) });
    }
    tokio::spawn(reload(hangups, options, scrapes, mailbox.clone()));
    tokio::spawn(async move {
        await_runner(&mailbox).await;
        log::info!("duly {} is listening on {}, with {counts}", env!("CARGO_PKG_VERSION"), socket.display());
        // A client that has started the daemon is waiting for this line.
        writeln!(io::stdout(), "listening on {}", socket.display()).ok();
        service::report(&[NotifyState::Ready]);
        http::serve(listener, app, descriptors).await;
    });

    let core = tokio::spawn(run(core, letters, Alarm::new()?)).await??.map_err(advise)?;
    service::report(&[NotifyState::Stopping]);
    socket_file.map(fs::remove_file).transpose().ok();
    // The last answers and commands are with the tasks that write them.
    tokio::time::sleep(Duration::from_millis(2)).await;
    log::info!("stopped, with {}", core.survey().counts());
    // Taking a million tasks apart would only delay the next daemon.
    std::mem::forget(core);
    Ok(())
}

/// Also raises the limit on descriptors, and returns it.
fn connect_runner(options: &Options, state: &Path, core: &mut Core, mailbox: &Mailbox) -> Result<u64> {
    let inherited @ (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).context("cannot raise the limit on open files")?;
    let state = paths::runner_state(state);
    let (socket, own) = match options.runner_socket.clone() {
        Some(socket) => (socket, None),
        None => (paths::runner_socket(&state), Some(OwnRunner::new(state, inherited)?)),
    };
    core.runners.add(Node::local(), Address(socket.clone()));
    tokio::spawn(link::maintain(Node::local(), Address(socket), own, mailbox.clone()));
    Ok(most)
}

/// Until a runner has said hello there are no budgets to check a submission against, so clients wait a little.
async fn await_runner(mailbox: &Mailbox) {
    let connected = async {
        while mailbox.ask(|core| Ok(core.runners.sessions().next().is_none())).await == Ok(true) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(10), connected).await.ok();
}

/// The loop. It gives the core back once it has stopped, or says why the store failed.
async fn run(
    mut core: Core,
    mut mailbox: UnboundedReceiver<Letter>,
    mut alarm: Alarm,
) -> io::Result<crate::store::Result<Core>> {
    const LETTERS_PER_TURN: usize = 1024;
    let watchdog = sd_notify::watchdog_enabled().map(|limit| Span::from(limit / 3));
    let (mut letters, mut next_feed) = (Vec::new(), watchdog.map(|_| Time::MIN));
    loop {
        let wake = match core.turn(letters.drain(..)) {
            Ok(_) if core.has_stopped() => return Ok(Ok(core)),
            Ok(wake) => wake,
            Err(error) => return Ok(Err(error)),
        };
        if next_feed.is_some_and(|due| due <= core.now.steady) {
            service::report(&[NotifyState::Watchdog]);
            next_feed = watchdog.map(|interval| core.now.steady + interval);
        }
        let wake = wake.into_iter().chain(next_feed).min();
        let due = async {
            match wake {
                Some(wake) if wake <= core.now.steady => tokio::task::yield_now().await,
                _ => alarm.ring(wake.map_or(Wall(i64::MAX), |wake| core.now.wall_of(wake))).await?,
            }
            io::Result::Ok(())
        };
        tokio::select! {
            biased;
            _ = mailbox.recv_many(&mut letters, LETTERS_PER_TURN) => {}
            rung = due => rung?,
        }
    }
}

async fn reload(mut hangups: Signal, options: Options, mut scrapes: Scrapes, mailbox: Mailbox) {
    while hangups.recv().await.is_some() {
        let began = NotifyState::monotonic_usec_now().into_iter().chain([NotifyState::Reloading]);
        service::report(&Vec::from_iter(began));
        let reloaded = async {
            let settings = options.settings()?;
            scrapes.listen(settings.metrics).await?;
            mailbox.tell(|core| core.configure(settings.into()));
            anyhow::Ok(())
        };
        let status = match reloaded.await {
            Ok(()) => {
                log::info!("reloaded the configuration");
                String::new()
            }
            Err(error) => {
                log::error!("keeping the old configuration: {error:#}");
                "The last reload was refused; the old configuration stays.".into()
            }
        };
        service::report(&[NotifyState::Ready, NotifyState::Status(&status)]);
    }
}
