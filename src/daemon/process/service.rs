//! Being a process that others manage: the only one on its state, with a socket and word to systemd.

use std::{
    env,
    io::{self, Read, Write},
    os::unix::net::UnixListener,
    panic,
    path::Path,
    process, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use listenfd::ListenFd;
use sd_notify::NotifyState;

use crate::{
    protocol::paths,
    store,
    store::{Lock, Writer},
};

/// sled panics at some kinds of damage, on any of its threads, so the hook gives the advice.
pub fn open_store(folder: &Path, socket: &Path) -> Result<Writer> {
    let lock = take_store(folder, socket)?;
    let (usual, damaged) = (panic::take_hook(), folder.to_owned());
    panic::set_hook(Box::new(move |panic| {
        log::error!("{}", store::Error::from_panic(panic.payload_as_str().unwrap_or_default()).advice(&damaged));
        process::exit(1);
    }));
    let writer = Writer::open(lock);
    panic::set_hook(usual);
    writer.map_err(|error| anyhow!(error.advice(folder)))
}

/// Waits for a daemon that is starting or stopping to finish doing so, and gives way to one that answers.
pub fn take_store(folder: &Path, socket: &Path) -> Result<Lock> {
    const PATIENCE: Duration = Duration::from_secs(15);
    let began = Instant::now();
    loop {
        if let Some(lock) = Lock::take(folder).with_context(|| format!("cannot use {}", folder.display()))? {
            return Ok(lock);
        }
        if answers(socket).unwrap_or(false) {
            bail!("a daemon is already running at {}; `duly stop` ends it", socket.display());
        }
        if began.elapsed() > PATIENCE {
            bail!("another daemon is using {}; stop it, or give this one another --state", folder.display());
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// A process that has been killed still takes connections for a moment, so it takes a question to tell.
fn answers(socket: &Path) -> io::Result<bool> {
    let mut stream = paths::connect(socket)?;
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    stream.write_all(b"GET /v1/status HTTP/1.1\r\nHost: duly\r\n\r\n")?;
    let mut start = [0; 12];
    stream.read_exact(&mut start)?;
    Ok(start.ends_with(b"200"))
}

/// The socket that systemd has passed, if any. This changes the environment, so it comes before any thread.
pub fn inherited_socket() -> Result<Option<UnixListener>> {
    ListenFd::from_env().take_unix_listener(0).context("cannot use the socket from systemd")
}

/// Tells the log, systemd and the client that started the daemon that it takes requests.
pub fn announce(socket: &Path, detail: &str) {
    log::info!("duly {} is listening on {}, {detail}", env!("CARGO_PKG_VERSION"), socket.display());
    writeln!(io::stdout(), "listening on {}", socket.display()).ok();
    report(&[NotifyState::Ready]);
}

/// The flag for the systemd that would give this user a scope, if there is one.
pub fn manager() -> Option<&'static str> {
    if nix::unistd::geteuid().is_root() {
        return sd_notify::booted().ok()?.then_some("--system");
    }
    paths::connect(&Path::new(&env::var_os("XDG_RUNTIME_DIR")?).join("systemd/private")).ok().map(|_| "--user")
}

pub fn is_supervised() -> bool {
    env::var_os("NOTIFY_SOCKET").is_some()
}

/// Does nothing outside systemd.
pub fn report(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        log::warn!("cannot reach systemd: {error}");
    }
}

/// Stops the allocator from raising its thresholds after a large request. Each thread's heap would then keep up to
/// 64 MiB that `return_memory` cannot reach.
pub fn limit_spare_memory() {
    // SAFETY: they take no pointers, and lock the allocator themselves.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Gives the system back the memory that a large piece of work has freed.
pub fn return_memory() {
    // SAFETY: it takes no pointers, and locks the allocator itself.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
