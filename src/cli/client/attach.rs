//! Joining this process's three standard streams to a task's, by the rules in `protocol::stream`.

use std::{
    io::{self, BufRead, BufReader, IoSlice, IsTerminal, Read, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::UnixStream,
    },
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        socket::{ControlMessage, MsgFlags, sendmsg},
        stat::fstat,
    },
};

use super::{Client, Request, Response};
use crate::{
    cli::render::output::unbuffered,
    model::Id,
    protocol::{
        stream,
        stream::{AttachQuery, HEADER, MERGE_STREAMS, Tag},
    },
};

const CHUNK: usize = 256 * 1024;

static WRITTEN: AtomicU64 = AtomicU64::new(0);

/// How many bytes of output this process has passed on.
pub fn written() -> u64 {
    WRITTEN.load(Ordering::Relaxed)
}

/// Relays until the socket closes, and tells `ended` of each attempt whose output is all out. Unless this fails,
/// nothing has been lost, and the caller may attach again.
pub fn relay(client: &Client, task: Id, ended: impl FnMut(u32)) -> Result<()> {
    let request = || Request::post(format!("/v1/tasks/{task}/attach")).query(&AttachQuery { setup: true });
    let (socket, early) = client.persist(|| Ok(request().upgrade()), Response::upgraded)?;
    match set_up(&socket) {
        // The daemon died while it handed the socket over.
        Ok(()) | Err(Errno::EPIPE | Errno::ECONNRESET) => {}
        Err(error) => return Err(error).context("cannot pass standard input to the task"),
    }
    let is_whole = receive(early.chain(&socket), ended)?;
    ensure!(is_whole, "the runner went away under task {task}; its output may be incomplete");
    Ok(())
}

/// Gives the task this process's standard input itself, so that only what the command reads is consumed. What is typed
/// at a terminal is left for the shell.
fn set_up(socket: &UnixStream) -> nix::Result<()> {
    let [stdout, stderr] = [fstat(io::stdout())?, fstat(io::stderr())?].map(|file| (file.st_dev, file.st_ino));
    let mut frame = Vec::new();
    stream::push(Tag::Setup, &[if stdout == stderr { MERGE_STREAMS } else { 0 }], &mut frame);
    let stdin = [io::stdin().as_raw_fd()];
    let rights = (!io::stdin().is_terminal()).then_some(ControlMessage::ScmRights(&stdin));
    // The descriptors that wait in all of this user's sockets count against the sender's limit.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&frame)], rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)
        .map(drop)
}

/// Writes out frames until the socket closes, and says whether that was between attempts.
fn receive(socket: impl Read, mut ended: impl FnMut(u32)) -> Result<bool> {
    let (mut stdout, mut stderr) = (unbuffered(io::stdout())?, unbuffered(io::stderr())?);
    let (mut socket, mut header, mut is_whole) = (BufReader::with_capacity(CHUNK, socket), [0; HEADER], true);
    while socket.read_exact(&mut header).is_ok() {
        is_whole = false;
        let (out, length) = match stream::parse_header(header) {
            Some((Tag::Stdout, length)) => (&mut stdout, length),
            Some((Tag::Stderr, length)) => (&mut stderr, length),
            Some((Tag::End, _)) => {
                let mut number = [0; 4];
                if socket.read_exact(&mut number).is_ok() {
                    is_whole = true;
                    ended(u32::from_le_bytes(number));
                }
                continue;
            }
            _ => bail!("some of the task's output was lost"),
        };
        let mut payload = (&mut socket).take(length.into());
        while let Ok(bytes @ [_, ..]) = payload.fill_buf() {
            let length = bytes.len();
            write_patiently(out, bytes)?;
            WRITTEN.fetch_add(length as u64, Ordering::Relaxed);
            payload.consume(length);
        }
    }
    Ok(is_whole)
}

/// Another program may have made a shared pipe or terminal non-blocking.
fn write_patiently(out: &mut (impl Write + AsFd), mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match out.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                poll(&mut [PollFd::new(out.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
