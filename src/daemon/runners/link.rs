//! The connections to a node's runner.

use std::{
    io::{self, IoSlice, Write},
    os::fd::{AsRawFd, BorrowedFd},
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::Duration as StdDuration,
};

use bytes::{Buf, BytesMut};
use futures_util::{TryFutureExt, future::BoxFuture};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{UnixStream, unix::pipe},
    sync::{Notify, mpsc},
    time::{sleep, timeout},
};

use super::own_runner::OwnRunner;
use crate::{
    daemon::event_loop::{Command, mailbox::Mailbox},
    model::{Duration, Node},
    protocol::{
        paths, runner,
        runner::{Purpose, Report, Request},
    },
};

/// A runner that has not answered for this long is silent. One that is back sooner was only restarting.
pub const SILENCE: Duration = Duration::seconds(SILENT_SECONDS);
const SILENT_SECONDS: u64 = 10;

/// Where a runner listens.
#[derive(Clone)]
pub struct Address {
    /// For messages.
    name: Arc<str>,
    dial: Arc<dyn Fn() -> BoxFuture<'static, io::Result<UnixStream>> + Send + Sync>,
}

impl Address {
    pub fn new<F>(name: String, dial: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<UnixStream>> + Send + 'static,
    {
        Self { name: name.into(), dial: Arc::new(move || Box::pin(dial())) }
    }

    /// A runner that started beside an older one has its version in the socket's name.
    pub fn socket(path: PathBuf) -> Self {
        Self::new(path.display().to_string(), move || {
            let (versioned, plain) = (connect(paths::versioned(&path, runner::VERSION)), connect(path.clone()));
            versioned.or_else(|_| plain)
        })
    }

    pub async fn open(&self, purpose: &Purpose) -> io::Result<UnixStream> {
        let mut stream = self.connect().await?;
        stream.write_all(&encoded(purpose)).await?;
        Ok(stream)
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        (self.dial)().await
    }
}

/// Gives a runner, over a new connection, the socket of the client that is attached to a task.
pub async fn attach(mut runner: UnixStream, purpose: &Purpose, client: BorrowedFd<'_>) -> io::Result<()> {
    let (message, descriptors) = (encoded(purpose), [client.as_raw_fd()]);
    let rights = [ControlMessage::ScmRights(&descriptors)];
    let send = || sendmsg::<()>(runner.as_raw_fd(), &[IoSlice::new(&message)], &rights, MsgFlags::empty(), None);
    runner.async_io(Interest::WRITABLE, || Ok(send()?)).await?;
    runner.read(&mut [0]).await.map(drop)
}

async fn connect(socket: PathBuf) -> io::Result<UnixStream> {
    let error = match UnixStream::connect(&paths::ShortPath::new(&socket)?).await {
        Ok(stream) => return Ok(stream),
        Err(error) => error,
    };
    let is_trusted = |spare: &UnixStream| {
        spare.peer_cred().is_ok_and(|peer| [0, nix::unistd::geteuid().as_raw()].contains(&peer.uid()))
    };
    UnixStream::connect(paths::spare_socket(&socket)).await.ok().filter(is_trusted).ok_or(error)
}

fn encoded(purpose: &Purpose) -> Vec<u8> {
    let mut message = Vec::new();
    runner::encode(purpose, &mut message);
    message
}

/// The sending end of one control connection. What is sent after it broke is dropped, and never reaches the next
/// runner: the scheduler decides afresh what that one is to be told.
#[derive(Clone)]
pub struct Link {
    requests: mpsc::UnboundedSender<Request>,
    in_use: Arc<Notify>,
}

impl Link {
    pub fn send(&self, request: Request) {
        self.requests.send(request).ok();
        self.probe();
    }

    /// Has the runner pinged soon.
    pub fn probe(&self) {
        self.in_use.notify_one();
    }

    /// Returns once a ping has gone unanswered. Pings follow use of the link, so an idle daemon does not wake for them.
    async fn until_silent(&self, heard: &Notify) -> io::Error {
        const SECOND: StdDuration = StdDuration::from_secs(1);
        'answered: loop {
            self.in_use.notified().await;
            sleep(SECOND).await;
            self.requests.send(Request::Ping(Vec::new())).ok();
            let mut answer = pin!(heard.notified());
            // A second at a time, so that a daemon that was itself stopped reads the answer before it gives up.
            for _ in 1..SILENT_SECONDS {
                if timeout(SECOND, &mut answer).await.is_ok() {
                    continue 'answered;
                }
            }
            return io::Error::new(io::ErrorKind::TimedOut, format!("it has not answered for {SILENCE}"));
        }
    }
}

/// Keeps the loop connected to the runner of `node`, for as long as the daemon lives.
///
/// The connection to a runner that does not answer is replaced like a broken one. The new connection waits until the
/// runner resumes, and the two then reconcile as after any restart.
pub async fn maintain(node: Node, address: Address, epoch: u64, mut own: Option<OwnRunner>, mailbox: Mailbox) {
    const PATIENCE: StdDuration = StdDuration::from_secs(1);
    let mut failing_for = StdDuration::ZERO;
    loop {
        let mut greeted = false;
        let error = match address.open(&Purpose::Control { version: runner::VERSION, epoch }).await {
            Ok(stream) => match converse(&node, stream, &mailbox, &mut greeted).await {
                Ok(()) => io::Error::other("it closed the connection"),
                Err(error) => error,
            },
            Err(error) => own.as_mut().and_then(|own| own.ensure_started().err()).unwrap_or(error),
        };
        if greeted {
            log::warn!("lost the runner at {}: {error}", address.name);
            mailbox
                .send(Command::RunnerLeft { node: node.clone(), is_silent: error.kind() == io::ErrorKind::TimedOut });
            failing_for = StdDuration::ZERO;
        }
        // A runner takes a few milliseconds to start, and the first command of the day is waiting for it.
        let pause = (failing_for / 4).clamp(StdDuration::from_millis(1), PATIENCE);
        if (failing_for..failing_for + pause).contains(&PATIENCE) {
            log::warn!("cannot reach the runner at {}: {error}; tasks wait until it is back", address.name);
        }
        failing_for += pause;
        sleep(pause).await;
    }
}

/// tokio watches a socket for room too, so each message that the runner takes would wake the loop. It watches the two
/// ends of a pipe apart.
async fn converse(node: &Node, stream: UnixStream, mailbox: &Mailbox, greeted: &mut bool) -> io::Result<()> {
    let mut stream = stream.into_std()?;
    let reading = pipe::Receiver::from_owned_fd_unchecked(stream.try_clone()?.into())?;
    let (sender, mut requests) = mpsc::unbounded_channel();
    let (link, heard) = (Link { requests: sender, in_use: Arc::default() }, Notify::new());
    let receive = receive(reading, |report| {
        *greeted = true;
        heard.notify_waiters();
        match &report {
            Report::Pong(tasks) if tasks.is_empty() => return,
            // A runner with tasks reports their load every second, and is pinged when it stops doing so too.
            _ => link.probe(),
        }
        mailbox.send(Command::Report { node: node.clone(), link: link.clone(), report });
    });
    let send = async {
        while let Some(first) = requests.recv().await {
            let mut bytes = Vec::new();
            runner::encode(&first, &mut bytes);
            while let Some(next) = (bytes.len() < 1 << 16).then(|| requests.try_recv().ok()).flatten() {
                runner::encode(&next, &mut bytes);
            }
            if let rest @ [_, ..] = &bytes[stream.write(&bytes).unwrap_or(0)..] {
                pipe::Sender::from_owned_fd_unchecked(stream.try_clone()?.into())?.write_all(rest).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        ended = receive => ended,
        error = link.until_silent(&heard) => Err(error),
        ended = send => ended,
    }
}

async fn receive(mut stream: pipe::Receiver, mut deliver: impl FnMut(Report)) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        while let Some((report, length)) = runner::decode(&buffer).map_err(io::Error::other)? {
            buffer.advance(length);
            deliver(report);
        }
        buffer.reserve(4096);
        if stream.read_buf(&mut buffer).await? == 0 {
            return Ok(());
        }
    }
}
