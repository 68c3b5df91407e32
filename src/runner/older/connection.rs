//! Talking to an older runner as its daemon would, in that runner's version of the protocol.

use std::{
    io::{self, IoSlice},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::PathBuf,
};

use anyhow::Result;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    model::{AttemptId, Cpus, Id, WallTime},
    protocol::{
        paths,
        runner::{Purpose, Report, Request},
        runner_v1,
    },
    runner::{
        link::Link,
        poll::{Poller, Ready, Source},
    },
};

#[derive(Clone)]
pub struct Address {
    /// The socket's name without a version.
    pub socket: PathBuf,
    pub version: u32,
}

impl Address {
    fn connect(&self) -> io::Result<UnixStream> {
        paths::connect(&paths::versioned(&self.socket, self.version)).or_else(|_| paths::connect(&self.socket))
    }

    /// Makes the runner close the socket of the task's client, if it has one, by attaching a socket that is closed.
    pub fn replace_client(&self, task: Id) -> Result<()> {
        let purpose = Purpose::Attach { task, submitted: WallTime::default(), setup: false };
        let (message, (client, _)) = (self.encode::<runner_v1::Purpose>(&purpose), UnixStream::pair()?);
        let rights = [ControlMessage::ScmRights(&[client.as_raw_fd()])];
        sendmsg::<()>(self.connect()?.as_raw_fd(), &[IoSlice::new(&message)], &rights, MsgFlags::empty(), None)?;
        Ok(())
    }

    /// Fields are sent by name, so that the runner skips those that it does not know.
    fn encode<V1: Serialize + DeserializeOwned>(&self, message: &impl Serialize) -> Vec<u8> {
        let bytes = match self.version {
            1 => runner_v1::encode::<V1>(message).expect("version 1 has this message"),
            _ => rmp_serde::to_vec_named(message).expect("messages serialise"),
        };
        [&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()
    }
}

/// Version 1 has these in place of `Request::Throttle`.
#[derive(Serialize)]
enum Pausing {
    Pause(AttemptId),
    Resume(AttemptId),
}

/// The control connection.
pub struct Connection {
    address: Address,
    link: Link,
}

impl Connection {
    /// The highest epoch turns away any daemon of the runner's own version that is still running.
    pub fn open(poller: &Poller, address: &Address) -> io::Result<Self> {
        let mut link = Link::new(poller, address.connect()?, Source::Older, 0)?;
        let purpose = Purpose::Control { version: address.version, epoch: u64::MAX };
        link.outbox = address.encode::<runner_v1::Purpose>(&purpose);
        Ok(Self { address: address.clone(), link })
    }

    pub fn send(&mut self, request: &Request) {
        self.link.outbox.extend(match *request {
            Request::Throttle(attempt, throttle) if self.address.version == 1 => {
                let is_trickle = throttle.is_some_and(|throttle| throttle.cpus == Cpus::ZERO);
                let request = if is_trickle { Pausing::Pause(attempt) } else { Pausing::Resume(attempt) };
                self.address.encode::<runner_v1::Request>(&request)
            }
            _ => self.address.encode::<runner_v1::Request>(request),
        });
    }

    /// Writes what is waiting, and returns the next report if one has come.
    pub fn next_report(&mut self, scratch: &mut [u8]) -> Result<Option<Report>> {
        self.link.flush(Ready::EPOLLIN)?;
        loop {
            let length = self.link.inbox.first_chunk().map(|length| 4 + u32::from_le_bytes(*length) as usize);
            if let Some(length) = length.filter(|length| *length <= self.link.inbox.len()) {
                let message = &self.link.inbox.split_to(length)[4..];
                return Ok(Some(match self.address.version {
                    1 => runner_v1::decode_report(message)?,
                    _ => rmp_serde::from_slice(message)?,
                }));
            } else if !self.link.receive(scratch)? {
                return Ok(None);
            }
        }
    }
}
