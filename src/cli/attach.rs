//! Joining this process's three standard streams to a task's, by the rules in `protocol::stream`.

use std::{
    io::{self, BufRead, BufReader, IsTerminal, Read, Write},
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    client::{Client, Request, Response},
    output::unbuffered,
};
use crate::{
    model::Id,
    protocol::stream::{self, HEADER, Tag},
};

const CHUNK: usize = 256 * 1024;

/// Relays until that is no longer possible, and tells `ended` of each attempt whose output is all out.
pub fn relay(client: &Client, task: Id, mut ended: impl FnMut(u32)) -> Result<std::convert::Infallible> {
    let mut input = Input::new();
    loop {
        let request = || Ok(Request::post(format!("/v1/tasks/{task}/attach")).upgrade());
        let (socket, early) = client.persist(request, Response::upgraded)?;
        let writer = socket.try_clone()?;
        let feeder = thread::spawn(move || input.feed(writer).map(|()| input));
        let heard = receive(early.chain(&socket), &mut ended)?;
        let _ = socket.shutdown(Shutdown::Both);
        input = feeder.join().expect("feeding does not panic").context("cannot read standard input")?;
        // A daemon that dies while handing the socket over takes nothing with it that cannot be sent again.
        ensure!(!heard && input.sent.is_some(), "the runner went away under task {task}; its output may be incomplete");
    }
}

/// Writes out frames until the socket closes, and says whether there were any.
fn receive(socket: impl Read, mut ended: impl FnMut(u32)) -> Result<bool> {
    let (mut stdout, mut stderr) = (unbuffered(io::stdout())?, unbuffered(io::stderr())?);
    let (mut socket, mut header, mut heard) = (BufReader::with_capacity(CHUNK, socket), [0; HEADER], false);
    while socket.read_exact(&mut header).is_ok() {
        heard = true;
        let (out, length) = match stream::parse_header(header) {
            Some((Tag::Stdout, length)) => (&mut stdout, length),
            Some((Tag::Stderr, length)) => (&mut stderr, length),
            Some((Tag::End, _)) => {
                let mut number = [0; 4];
                if socket.read_exact(&mut number).is_ok() {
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
            payload.consume(length);
        }
    }
    Ok(heard)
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

struct Input {
    /// Every frame so far, until they are more than a socket that nothing reads would have taken.
    sent: Option<Vec<u8>>,
    finished: bool,
}

impl Input {
    const KEPT: usize = 4 << 20;

    /// What is typed at a terminal is left for the shell.
    fn new() -> Self {
        let finished = io::stdin().is_terminal();
        Self { sent: Some(if finished { stream::header(Tag::Stdin, 0).into() } else { Vec::new() }), finished }
    }

    /// Sends standard input from its start, until it ends or the socket closes.
    fn feed(&mut self, mut socket: UnixStream) -> io::Result<()> {
        let (mut stdin, mut frame) = (unbuffered(io::stdin())?, vec![0; HEADER + CHUNK]);
        let mut open = socket.write_all(self.sent.as_deref().unwrap_or_default()).is_ok();
        while open && !self.finished {
            let mut watched =
                [PollFd::new(stdin.as_fd(), PollFlags::POLLIN), PollFd::new(socket.as_fd(), PollFlags::empty())];
            poll(&mut watched, PollTimeout::NONE)?;
            if watched[1].any() == Some(true) {
                break;
            }
            // Input that fails must not pass for input that ended: closing the socket cancels the task.
            let length = stdin.read(&mut frame[HEADER..]).inspect_err(|_| drop(socket.shutdown(Shutdown::Both)))?;
            frame[..HEADER].copy_from_slice(&stream::header(Tag::Stdin, length as u32));
            self.finished = length == 0;
            self.sent.take_if(|sent| sent.len() > Self::KEPT);
            self.sent.iter_mut().for_each(|sent| sent.extend(&frame[..HEADER + length]));
            open = socket.write_all(&frame[..HEADER + length]).is_ok();
        }
        Ok(())
    }
}
