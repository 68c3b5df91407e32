//! The `duly run` that is attached to a task. `protocol::stream` has the rules.

use std::{
    io::{self, ErrorKind, PipeReader, PipeWriter, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use bytes::{Buf, BytesMut};
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::socket::{
        getsockopt, setsockopt,
        sockopt::{PeerCredentials, SndBuf},
    },
};

use crate::{
    model::Id,
    protocol::stream::{self, HEADER, MAX_PAYLOAD, Tag},
    runner::{
        link::Link,
        poll::{Poller, Ready, Source, Watched},
    },
};

pub struct Client {
    pub user: u32,
    link: Link,
    /// The task's standard input, made for its first attempt. Holding the reading end keeps unread input for the next.
    stdin: Option<PipeReader>,
    feed: Option<Watched<PipeWriter>>,
    unfed: BytesMut,
}

impl Client {
    pub fn new(poller: &Poller, socket: OwnedFd, task: Id) -> io::Result<Self> {
        let user = getsockopt(&socket, PeerCredentials)?.uid();
        // So that the task is not held up each time that the client is off the CPU.
        setsockopt(&socket, SndBuf, &MAX_PAYLOAD)?;
        let mut link = Link::new(poller, socket.into(), Source::Client, task.0)?;
        link.socket.want(Ready::EPOLLRDHUP);
        Ok(Self { user, link, stdin: None, feed: None, unfed: BytesMut::new() })
    }

    pub fn stdin(&mut self, poller: &Poller, task: Id) -> io::Result<BorrowedFd<'_>> {
        if self.stdin.is_none() {
            let (stdin, feed) = io::pipe()?;
            fcntl(&feed, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            (self.stdin, self.feed) = (Some(stdin), Some(poller.watch(feed, Source::Client, task.0)));
            _ = self.flush();
        }
        Ok(self.stdin.as_ref().expect("it was just made").as_fd())
    }

    /// A client that has gone is noticed by `pump`.
    pub fn send(&mut self, tag: Tag, payload: &[u8]) {
        self.link.send([&stream::header(tag, payload.len() as u32), payload]);
        _ = self.flush();
    }

    pub fn has_room(&self) -> bool {
        self.link.unsent() == 0
    }

    /// Moves what can move, both ways. An error means that the client is gone.
    pub fn pump(&mut self, ready: Ready, scratch: &mut [u8]) -> io::Result<()> {
        if ready.intersects(Ready::EPOLLRDHUP | Ready::EPOLLHUP | Ready::EPOLLERR) {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        if ready.contains(Ready::EPOLLIN) {
            self.link.receive(scratch)?;
        }
        self.feed()?;
        self.flush()
    }

    fn feed(&mut self) -> io::Result<()> {
        while let Some(feed) = &mut self.feed {
            if !self.unfed.is_empty() {
                self.unfed.advance((&**feed).write(&self.unfed).unwrap_or(0));
            }
            feed.want_if(Ready::EPOLLOUT, !self.unfed.is_empty());
            let Some(header) = self.link.inbox.first_chunk().filter(|_| self.unfed.is_empty()) else { break };
            match stream::parse_header(*header).map(|(tag, length)| (tag, length as usize)) {
                Some((Tag::Stdin, 0)) => self.feed = None,
                Some((Tag::Stdin, length @ ..=MAX_PAYLOAD)) if self.link.inbox.len() < HEADER + length => break,
                Some((Tag::Stdin, length @ ..=MAX_PAYLOAD)) => {
                    self.unfed = self.link.inbox.split_to(HEADER + length).split_off(HEADER);
                }
                _ => return Err(ErrorKind::InvalidData.into()),
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let hungry = self.feed.is_some() && self.unfed.is_empty();
        self.link.flush(if hungry { Ready::EPOLLRDHUP | Ready::EPOLLIN } else { Ready::EPOLLRDHUP })
    }
}
