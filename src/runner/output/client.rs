//! The `duly run` that is attached to a task. `protocol::stream` has the rules.

use std::{
    io::{self, ErrorKind, PipeReader, PipeWriter, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
};

use bytes::{Buf, BytesMut};
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    sys::socket::{
        getsockopt, setsockopt,
        sockopt::{PeerCredentials, SndBuf},
    },
};

use super::setup::{self, PassedInput};
use crate::{
    model::{Id, WallTime},
    protocol::{
        runner::Launch,
        stream::{self, HEADER, MAX_PAYLOAD, MERGE_STREAMS, Tag},
    },
    runner::{
        link::Link,
        poll::{Poller, Ready, Source, Watched},
        process::procfs,
    },
};

pub struct Client {
    pub user: u32,
    /// When its task was submitted.
    submitted: WallTime,
    link: Link,
    mode: Mode,
    /// The `descriptor_name` of what it last gave an attempt as standard input.
    pub input_name: Option<PathBuf>,
    /// The pipe for `Stdin` frames, made for the first attempt. Holding the reading end keeps unread input for the next.
    stdin: Option<PipeReader>,
    feed: Option<Watched<PipeWriter>>,
    pending_input: BytesMut,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    StdinFrames,
    AwaitingSetup,
    SetUp { flags: u8 },
}

/// An attempt's standard input.
pub enum Input<'a> {
    /// A pipe that the runner made.
    Pipe(BorrowedFd<'a>),
    Passed(PassedInput),
}

impl AsFd for Input<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Pipe(pipe) => *pipe,
            Self::Passed(passed) => passed.as_fd(),
        }
    }
}

impl Client {
    pub fn new(poller: &Poller, socket: OwnedFd, task: Id, submitted: WallTime, setup: bool) -> io::Result<Self> {
        let user = getsockopt(&socket, PeerCredentials)?.uid();
        // So that the task is not held up each time that the client is off the CPU.
        setsockopt(&socket, SndBuf, &MAX_PAYLOAD)?;
        let link = Link::new(poller, socket.into(), Source::Client, task.0)?;
        let (mode, pending_input) = (if setup { Mode::AwaitingSetup } else { Mode::StdinFrames }, BytesMut::new());
        let mut client = Self { user, submitted, link, mode, input_name: None, stdin: None, feed: None, pending_input };
        client.flush().map(|()| client)
    }

    pub fn is_for(&self, launch: &Launch) -> bool {
        launch.attached && self.submitted == launch.submitted
    }

    pub fn is_ready_for(&self, launch: &Launch) -> bool {
        self.is_for(launch) && self.mode != Mode::AwaitingSetup
    }

    pub fn merges_streams(&self) -> bool {
        matches!(self.mode, Mode::SetUp { flags } if flags & MERGE_STREAMS != 0)
    }

    pub fn stdin(&mut self, poller: &Poller, task: Id) -> io::Result<Option<Input<'_>>> {
        if self.mode == Mode::StdinFrames && self.stdin.is_none() {
            let (stdin, feed) = io::pipe()?;
            fcntl(&feed, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            (self.stdin, self.feed) = (Some(stdin), Some(poller.watch(feed, Source::Client, task.0)));
            _ = self.flush();
        }
        let input = match &self.stdin {
            Some(pipe) => Some(Input::Pipe(pipe.as_fd())),
            None => PassedInput::peek(self.link.socket.as_fd())?.map(Input::Passed),
        };
        self.input_name = input.as_ref().and_then(|input| procfs::descriptor_name(input.as_fd()));
        Ok(input)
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
        match self.mode {
            Mode::StdinFrames if ready.contains(Ready::EPOLLIN) => _ = self.link.receive(scratch)?,
            Mode::AwaitingSetup => {
                self.mode =
                    setup::peek_flags(self.link.socket.as_fd())?.map_or(self.mode, |flags| Mode::SetUp { flags });
            }
            _ => {}
        }
        self.feed()?;
        self.flush()
    }

    fn feed(&mut self) -> io::Result<()> {
        while let Some(feed) = &mut self.feed {
            if !self.pending_input.is_empty() {
                self.pending_input.advance((&**feed).write(&self.pending_input).unwrap_or(0));
            }
            feed.want_if(Ready::EPOLLOUT, !self.pending_input.is_empty());
            let Some(header) = self.link.inbox.first_chunk().filter(|_| self.pending_input.is_empty()) else { break };
            match stream::parse_header(*header).map(|(tag, length)| (tag, length as usize)) {
                Some((Tag::Stdin, 0)) => self.feed = None,
                Some((Tag::Stdin, length @ ..=MAX_PAYLOAD)) if self.link.inbox.len() < HEADER + length => break,
                Some((Tag::Stdin, length @ ..=MAX_PAYLOAD)) => {
                    self.pending_input = self.link.inbox.split_to(HEADER + length).split_off(HEADER);
                }
                _ => return Err(ErrorKind::InvalidData.into()),
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let wants_input = self.mode == Mode::AwaitingSetup || (self.feed.is_some() && self.pending_input.is_empty());
        self.link.flush(if wants_input { Ready::EPOLLRDHUP | Ready::EPOLLIN } else { Ready::EPOLLRDHUP })
    }
}
