//! A socket that never blocks, with a buffer each way.

use std::{
    io::{self, ErrorKind, IoSlice, IoSliceMut, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
};

use bytes::{Buf, BytesMut};
use nix::{
    errno::Errno,
    sys::socket::{ControlMessageOwned, MsgFlags, recv, recvmsg},
};
use serde::de::DeserializeOwned;

use super::poll::{Poller, Ready, Source, Watched};
use crate::protocol::runner::decode;

pub struct Link {
    pub socket: Watched<UnixStream>,
    pub inbox: BytesMut,
    pub outbox: Vec<u8>,
    sent: usize,
}

impl Link {
    pub fn new(poller: &Poller, socket: UnixStream, source: Source, key: u64) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: poller.watch(socket, source, key), inbox: BytesMut::new(), outbox: Vec::new(), sent: 0 })
    }

    /// Reads once, and says whether anything came. The end of the stream is an error.
    pub fn receive(&mut self, scratch: &mut [u8]) -> io::Result<bool> {
        let length = recv(self.socket.as_raw_fd(), scratch, MsgFlags::empty());
        self.received(length, scratch)
    }

    /// Like `receive`, and takes the descriptor that came along.
    pub fn receive_descriptor(&mut self, scratch: &mut [u8]) -> io::Result<Option<OwnedFd>> {
        let (mut space, mut descriptor) = (nix::cmsg_space!(RawFd), None);
        let mut buffers = [IoSliceMut::new(scratch)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let length = recvmsg::<()>(self.socket.as_raw_fd(), &mut buffers, Some(&mut space), flags).and_then(|read| {
            for message in read.cmsgs()? {
                if let ControlMessageOwned::ScmRights(passed) = message {
                    // SAFETY: the kernel has just made these descriptors, and nothing else knows them.
                    passed.into_iter().for_each(|raw| descriptor = Some(unsafe { OwnedFd::from_raw_fd(raw) }));
                }
            }
            Ok(read.bytes)
        });
        self.received(length, scratch).map(|_| descriptor)
    }

    fn received(&mut self, length: nix::Result<usize>, scratch: &[u8]) -> io::Result<bool> {
        match length {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => {
                self.inbox.extend_from_slice(&scratch[..length]);
                Ok(true)
            }
            Err(Errno::EAGAIN) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub fn next_message<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let decoded = decode(&self.inbox).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        Ok(decoded.map(|(message, length)| {
            self.inbox.advance(length);
            message
        }))
    }

    /// Adds to the outbox, but for what the socket takes at once: output is then not copied. `flush` must follow.
    pub fn send(&mut self, parts: [&[u8]; 2]) {
        let mut parts = &mut parts.map(IoSlice::new)[..];
        if self.unsent() == 0 {
            let taken = (&*self.socket).write_vectored(parts).unwrap_or(0);
            IoSlice::advance_slices(&mut parts, taken);
        }
        parts.iter().for_each(|part| self.outbox.extend_from_slice(part));
    }

    /// Writes what the socket takes, and from then on waits for `wanted` and, if anything is left, for room.
    pub fn flush(&mut self, wanted: Ready) -> io::Result<()> {
        if self.unsent() > 0 {
            match (&*self.socket).write(&self.outbox[self.sent..]) {
                Ok(length) => self.sent += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        if self.sent >= self.unsent() {
            self.outbox.drain(..self.sent);
            self.sent = 0;
        }
        self.socket.want(if self.unsent() > 0 { wanted | Ready::EPOLLOUT } else { wanted });
        Ok(())
    }

    pub fn unsent(&self) -> usize {
        self.outbox.len() - self.sent
    }
}
