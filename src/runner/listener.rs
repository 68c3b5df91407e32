//! Who may connect, and what for.

use std::{
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::UnixListener,
    },
    path::Path,
    time::{Duration, Instant},
};

use nix::{
    sys::socket::{getsockopt, sockopt::PeerCredentials},
    unistd::Uid,
};
use rustc_hash::FxHashMap;

use super::{
    link::Link,
    poll::{Poller, Ready, Source, Watched},
    process::Descriptors,
};
use crate::protocol::{
    paths,
    runner::Purpose,
    socket_file::{RESTORE_DELAY, SocketFile},
};

pub struct Listener {
    poller: Poller,
    listener: Watched<UnixListener>,
    file: SocketFile,
    file_watch: Option<Watched<OwnedFd>>,
    check_file_at: Option<Instant>,
    daemon: Uid,
    descriptors: Descriptors,
    /// Connections that have yet to state their purpose.
    new_connections: FxHashMap<u64, (Link, Option<OwnedFd>)>,
    accepted: u64,
    /// While descriptors are short, connections wait in the kernel's queue.
    paused_until: Option<Instant>,
}

impl Listener {
    pub fn new(
        poller: &Poller,
        socket: &Path,
        inherited: Option<UnixListener>,
        daemon: Uid,
        descriptors: Descriptors,
    ) -> io::Result<Self> {
        let listen = |socket: &Path, inherited| SocketFile::listen(socket, 0o600, Some(daemon.as_raw()), inherited);
        let (file, listener) = listen(socket, inherited).or_else(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => listen(&paths::spare_socket(socket), None),
            _ => Err(error),
        })?;
        Ok(Self {
            poller: poller.clone(),
            listener: readable(poller, listener, Source::Listener),
            file_watch: file.watch().map(|watch| readable(poller, watch, Source::SocketFile)),
            file,
            check_file_at: None,
            daemon,
            descriptors,
            new_connections: FxHashMap::default(),
            accepted: 0,
            paused_until: None,
        })
    }

    /// The connection may be the daemon's if `daemon_is_away`, so it then gets even a descriptor that is kept for tasks.
    pub fn accept(&mut self, daemon_is_away: bool) {
        match self.try_accept(daemon_is_away) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                self.listener.want(Ready::empty());
                self.paused_until = Some(Instant::now() + Duration::from_millis(50));
            }
            _ => {}
        }
    }

    fn try_accept(&mut self, daemon_is_away: bool) -> io::Result<()> {
        if !daemon_is_away {
            self.descriptors.check_connection(self.listener.try_clone()?.as_raw_fd())?;
        }
        let (socket, _) = self.listener.accept()?;
        let peer = Uid::from_raw(getsockopt(&socket, PeerCredentials)?.uid());
        if peer != self.daemon && !peer.is_root() {
            log::warn!("refused a connection from uid {peer}: only the daemon may use the runner");
            return Ok(());
        }
        self.accepted += 1;
        let mut link = Link::new(&self.poller, socket, Source::NewConnection, self.accepted)?;
        link.socket.want(Ready::EPOLLIN);
        self.new_connections.insert(self.accepted, (link, None));
        Ok(())
    }

    /// The socket's file may have been deleted.
    pub fn check_file_soon(&mut self, now: Instant) {
        (self.file_watch, self.check_file_at) = (None, Some(now + RESTORE_DELAY));
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.paused_until.into_iter().chain(self.check_file_at).min()
    }

    pub fn tick(&mut self, now: Instant) {
        if self.check_file_at.take_if(|time| *time <= now).is_some() {
            if let Some(listener) = self.file.restore() {
                self.listener = readable(&self.poller, listener, Source::Listener);
                // In case the new file goes before it is watched.
                self.check_file_at = Some(now + RESTORE_DELAY);
            }
            self.file_watch = self.file.watch().map(|watch| readable(&self.poller, watch, Source::SocketFile));
        }
        if self.paused_until.take_if(|until| *until <= now).is_some() {
            self.listener.want(Ready::EPOLLIN);
        }
    }

    pub fn read_purpose(&mut self, key: u64, scratch: &mut [u8]) -> Option<(Purpose, Link, Option<OwnedFd>)> {
        let (mut link, mut descriptor) = self.new_connections.remove(&key)?;
        descriptor = link.receive_descriptor(scratch).ok()?.or(descriptor);
        match link.next_message().inspect_err(|error| log::warn!("dropped a connection: {error}")).ok()? {
            Some(purpose) => Some((purpose, link, descriptor)),
            None => {
                self.new_connections.insert(key, (link, descriptor));
                None
            }
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.new_connections.is_empty()
    }
}

fn readable<T: AsFd>(poller: &Poller, file: T, source: Source) -> Watched<T> {
    let mut watched = poller.watch(file, source, 0);
    watched.want(Ready::EPOLLIN);
    watched
}
