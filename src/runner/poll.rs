//! Waiting for descriptors.

use std::{io, ops::Deref, os::fd::AsFd, rc::Rc, time::Instant};

pub use nix::sys::epoll::EpollFlags as Ready;
use nix::{
    errno::Errno,
    sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollTimeout},
};

/// What a descriptor is. The number that goes with it says which one; an event may outlive what it was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Listener,
    Signals,
    Disk,
    Control,
    NewConnection,
    Reader,
    Client,
    Stdout,
    Stderr,
    Discard,
    Accounts,
    Older,
    SocketFile,
}

const SOURCES: [Source; 13] = {
    use Source::*;
    [
        Listener,
        Signals,
        Disk,
        Control,
        NewConnection,
        Reader,
        Client,
        Stdout,
        Stderr,
        Discard,
        Accounts,
        Older,
        SocketFile,
    ]
};

#[derive(Clone)]
pub struct Poller(Rc<Epoll>);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Rc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?)))
    }

    /// Nothing is reported for the descriptor until `want` is called.
    pub fn watch<T: AsFd>(&self, file: T, source: Source, key: u64) -> Watched<T> {
        Watched { poller: self.clone(), file, token: token(source, key), wanted: Ready::empty() }
    }

    pub fn wait(&self, until: Option<Instant>) -> io::Result<impl Iterator<Item = (Source, u64, Ready)> + use<>> {
        let timeout = until.map_or(EpollTimeout::NONE, |until| {
            let milliseconds = until.saturating_duration_since(Instant::now()).as_micros().div_ceil(1_000);
            milliseconds.try_into().unwrap_or(EpollTimeout::MAX)
        });
        let mut events = [EpollEvent::empty(); 64];
        let count = match self.0.wait(&mut events, timeout) {
            Err(Errno::EINTR) => 0,
            count => count?,
        };
        let parse = |event: EpollEvent| (SOURCES[event.data() as u8 as usize], event.data() >> 8, event.events());
        Ok(events.into_iter().take(count).map(parse))
    }
}

fn token(source: Source, key: u64) -> u64 {
    key << 8 | source as u64
}

pub struct Watched<T: AsFd> {
    poller: Poller,
    file: T,
    token: u64,
    wanted: Ready,
}

impl<T: AsFd> Watched<T> {
    /// Wanting nothing silences hang-ups too.
    pub fn want(&mut self, wanted: Ready) {
        if wanted == self.wanted {
            return;
        }
        let (epoll, mut event) = (&self.poller.0, EpollEvent::new(wanted, self.token));
        let changed = match (self.wanted.is_empty(), wanted.is_empty()) {
            (true, _) => epoll.add(&self.file, event),
            (_, true) => epoll.delete(&self.file),
            _ => epoll.modify(&self.file, &mut event),
        };
        changed.expect("epoll takes pipes and sockets");
        self.wanted = wanted;
    }

    pub fn want_if(&mut self, wanted: Ready, condition: bool) {
        self.want(if condition { wanted } else { Ready::empty() });
    }

    pub fn rename(&mut self, source: Source, key: u64) {
        let wanted = self.wanted;
        self.want(Ready::empty());
        self.token = token(source, key);
        self.want(wanted);
    }
}

impl<T: AsFd> Deref for Watched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.file
    }
}

/// Closing is not enough while a child that has yet to `execve` holds a copy.
impl<T: AsFd> Drop for Watched<T> {
    fn drop(&mut self) {
        self.want(Ready::empty());
    }
}
