//! The connections to a node's runner.

use std::{
    io::{self, IoSlice, Write},
    os::fd::{AsRawFd, BorrowedFd},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, BytesMut};
use futures_util::future::BoxFuture;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{UnixStream, unix::pipe},
    sync::mpsc,
};

use super::{mailbox::Mailbox, own_runner::OwnRunner};
use crate::{
    model::{Id, Node},
    protocol::{
        paths,
        runner::{self, Purpose, Report, Request},
    },
};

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

    pub fn socket(path: PathBuf) -> Self {
        Self::new(path.display().to_string(), move || {
            let path = paths::ShortPath::new(&path);
            async move { UnixStream::connect(&path?).await }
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

/// Gives a runner, over a new connection, the socket of the client that is attached to `task`.
pub async fn attach(mut runner: UnixStream, task: Id, client: BorrowedFd<'_>) -> io::Result<()> {
    let (message, descriptors) = (encoded(&Purpose::Attach { task }), [client.as_raw_fd()]);
    let rights = [ControlMessage::ScmRights(&descriptors)];
    let send = || sendmsg::<()>(runner.as_raw_fd(), &[IoSlice::new(&message)], &rights, MsgFlags::empty(), None);
    runner.async_io(Interest::WRITABLE, || Ok(send()?)).await?;
    runner.read(&mut [0]).await.map(drop)
}

fn encoded(purpose: &Purpose) -> Vec<u8> {
    let mut message = Vec::new();
    runner::encode(purpose, &mut message);
    message
}

/// The sending end of one control connection. What is sent after it broke is dropped, and never reaches the next
/// runner: the scheduler decides afresh what that one is to be told.
#[derive(Clone)]
pub struct Link(mpsc::UnboundedSender<Request>);

impl Link {
    pub fn send(&self, request: Request) {
        self.0.send(request).ok();
    }
}

/// Keeps the loop connected to the runner of `node`, for as long as the daemon lives.
pub async fn maintain(node: Node, address: Address, epoch: u64, mut own: Option<OwnRunner>, mailbox: Mailbox) {
    const PATIENCE: Duration = Duration::from_secs(1);
    let mut failing_for = Duration::ZERO;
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
            let node = node.clone();
            mailbox.tell(move |core| core.runner_left(&node));
            failing_for = Duration::ZERO;
        }
        // A runner takes a few milliseconds to start, and the first command of the day is waiting for it.
        let pause = (failing_for / 4).clamp(Duration::from_millis(1), PATIENCE);
        if (failing_for..failing_for + pause).contains(&PATIENCE) {
            log::warn!("cannot reach the runner at {}: {error}; tasks wait until it is back", address.name);
        }
        failing_for += pause;
        tokio::time::sleep(pause).await;
    }
}

/// tokio watches a socket for room too, so each message that the runner takes would wake the loop. It watches the two
/// ends of a pipe apart.
async fn converse(node: &Node, stream: UnixStream, mailbox: &Mailbox, greeted: &mut bool) -> io::Result<()> {
    let mut stream = stream.into_std()?;
    let reading = pipe::Receiver::from_owned_fd_unchecked(stream.try_clone()?.into())?;
    let (sender, mut requests) = mpsc::unbounded_channel();
    let receive = receive(reading, |report| {
        *greeted = true;
        let (node, link) = (node.clone(), Link(sender.clone()));
        mailbox.tell(move |core| core.hear(&node, link, report));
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
    tokio::select! { biased; ended = receive => ended, ended = send => ended }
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
