//! The two pipes that an attempt prints to.

use std::io::{self, PipeReader, PipeWriter, Read};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::{
    protocol::stream::Tag,
    runner::{
        output::Writer,
        poll::{Poller, Ready, Source, Watched},
    },
};

/// A pipe's size as the kernel makes it, and once a task has filled that.
const PIPE: (usize, usize) = (64 << 10, 256 << 10);
const TAIL: usize = 500;

pub type Pipe = Watched<PipeReader>;

pub enum Destination {
    Log(Writer),
    /// Only the last few lines, for an error message.
    Tail(Vec<u8>),
}

pub struct Capture {
    pipes: [Pipe; 2],
    /// While these are open the pipes cannot hang up, which would wake the runner just before each exit does.
    pub writers: [PipeWriter; 2],
    destination: Destination,
}

impl Capture {
    pub fn new(poller: &Poller, slot: usize, destination: Destination) -> io::Result<Self> {
        let open = |source| {
            let (pipe, writer) = io::pipe()?;
            fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            io::Result::Ok((poller.watch(pipe, source, slot as u64), writer))
        };
        let ((out, stdout), (err, stderr)) = (open(Source::Stdout)?, open(Source::Stderr)?);
        let mut capture = Self { pipes: [out, err], writers: [stdout, stderr], destination };
        capture.listen(true);
        Ok(capture)
    }

    /// While nobody listens, the pipes fill and the task's writes block.
    pub fn listen(&mut self, listening: bool) {
        self.pipes.iter_mut().for_each(|pipe| pipe.want_if(Ready::EPOLLIN, listening));
    }

    /// Stores what is in the pipe, and returns it.
    pub fn read<'a>(&mut self, tag: Tag, scratch: &'a mut [u8]) -> Option<&'a [u8]> {
        let mut pipe: &PipeReader = &self.pipes[usize::from(tag == Tag::Stderr)];
        let length = pipe.read(scratch).ok()?;
        let bytes = &scratch[..length];
        if bytes.len() == PIPE.0 && fcntl(pipe, FcntlArg::F_GETPIPE_SZ) == Ok(PIPE.0 as _) {
            _ = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(PIPE.1 as _));
        }
        match &mut self.destination {
            Destination::Log(log) => log.append(tag, bytes),
            Destination::Tail(tail) => {
                tail.extend_from_slice(bytes);
                tail.drain(..tail.len().saturating_sub(TAIL));
            }
        }
        Some(bytes)
    }

    /// With the pipes, which leftovers may still write to.
    pub fn into_parts(self) -> (Destination, [Pipe; 2]) {
        (self.destination, self.pipes)
    }
}
