//! The two pipes that an attempt prints to.

use std::io::{self, PipeReader, Read};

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
    pipes: [Option<Pipe>; 2],
    destination: Destination,
}

impl Capture {
    pub fn new(poller: &Poller, slot: usize, pipes: [PipeReader; 2], destination: Destination) -> io::Result<Self> {
        pipes.iter().try_for_each(|pipe| fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop))?;
        let [out, err] = pipes;
        let pipes = [(out, Source::Stdout), (err, Source::Stderr)];
        let mut capture =
            Self { pipes: pipes.map(|(pipe, source)| Some(poller.watch(pipe, source, slot as u64))), destination };
        capture.listen(true);
        Ok(capture)
    }

    /// While nobody listens, the pipes fill and the task's writes block.
    pub fn listen(&mut self, listening: bool) {
        self.pipes.iter_mut().flatten().for_each(|pipe| pipe.want_if(Ready::EPOLLIN, listening));
    }

    /// Stores what is in the pipe, and returns it.
    pub fn read<'a>(&mut self, tag: Tag, scratch: &'a mut [u8]) -> Option<&'a [u8]> {
        let mut pipe: &PipeReader = self.pipe(tag).as_ref()?;
        let bytes = match pipe.read(scratch).ok()? {
            0 => {
                self.close(tag);
                return None;
            }
            length => &scratch[..length],
        };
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

    pub fn close(&mut self, tag: Tag) {
        *self.pipe(tag) = None;
    }

    fn pipe(&mut self, tag: Tag) -> &mut Option<Pipe> {
        &mut self.pipes[usize::from(tag == Tag::Stderr)]
    }

    /// With the pipes that something may still write to.
    pub fn into_parts(self) -> (Destination, impl Iterator<Item = Pipe>) {
        (self.destination, self.pipes.into_iter().flatten())
    }
}
