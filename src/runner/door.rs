//! Who may connect, and what for.

use std::{
    io::{self, ErrorKind},
    os::{
        fd::{AsRawFd, OwnedFd},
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
use crate::protocol::{paths, runner::Purpose};

pub fn listen(socket: &Path, daemon: Uid) -> io::Result<UnixListener> {
    let listener = paths::listen(socket, 0o600)?;
    std::os::unix::fs::lchown(socket, Some(daemon.as_raw()), None)?;
    Ok(listener)
}

pub struct Door {
    poller: Poller,
    listener: Watched<UnixListener>,
    daemon: Uid,
    descriptors: Descriptors,
    /// Connections that have yet to state their purpose.
    newcomers: FxHashMap<u64, (Link, Option<OwnedFd>)>,
    accepted: u64,
    /// While descriptors are short, connections wait in the kernel's queue.
    pub shut_until: Option<Instant>,
}

impl Door {
    pub fn new(poller: &Poller, listener: UnixListener, daemon: Uid, descriptors: Descriptors) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let mut listener = poller.watch(listener, Source::Listener, 0);
        listener.want(Ready::EPOLLIN);
        let newcomers = FxHashMap::default();
        Ok(Self { poller: poller.clone(), listener, daemon, descriptors, newcomers, accepted: 0, shut_until: None })
    }

    /// With `daemon_is_away`, even descriptors that are set aside for tasks are used: without it nothing moves.
    pub fn accept(&mut self, daemon_is_away: bool) {
        match self.try_accept(daemon_is_away) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => {
                self.listener.want(Ready::empty());
                self.shut_until = Some(Instant::now() + Duration::from_millis(50));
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
        let mut link = Link::new(&self.poller, socket, Source::Newcomer, self.accepted)?;
        link.socket.want(Ready::EPOLLIN);
        self.newcomers.insert(self.accepted, (link, None));
        Ok(())
    }

    pub fn tick(&mut self, now: Instant) {
        if self.shut_until.take_if(|until| *until <= now).is_some() {
            self.listener.want(Ready::EPOLLIN);
        }
    }

    pub fn greet(&mut self, key: u64, scratch: &mut [u8]) -> Option<(Purpose, Link, Option<OwnedFd>)> {
        let (mut link, mut descriptor) = self.newcomers.remove(&key)?;
        descriptor = link.receive_descriptor(scratch).ok()?.or(descriptor);
        match link.next_message().inspect_err(|error| log::warn!("dropped a connection: {error}")).ok()? {
            Some(purpose) => Some((purpose, link, descriptor)),
            None => {
                self.newcomers.insert(key, (link, descriptor));
                None
            }
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.newcomers.is_empty()
    }
}
