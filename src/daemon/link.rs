//! The connections to a node's runner, and starting one where nothing else does.

use std::{
    io::{self, IoSlice},
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::process::CommandExt,
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, BytesMut};
use futures_util::future::BoxFuture;
use nix::sys::{
    resource::{Resource, rlim_t, setrlimit},
    socket::{ControlMessage, MsgFlags, sendmsg},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{UnixStream, unix::ReadHalf},
    sync::mpsc,
};

use super::{mailbox::Mailbox, service};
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

/// A runner of the daemon's own.
pub struct OwnRunner {
    program: PathBuf,
    state: PathBuf,
    /// The limits on descriptors before the daemon raised its own: tasks inherit them.
    descriptors: (rlim_t, rlim_t),
    child: Option<Child>,
    /// The systemd to ask for a scope, until that has failed.
    manager: Option<&'static str>,
}

impl OwnRunner {
    pub fn new(state: PathBuf, descriptors: (rlim_t, rlim_t)) -> io::Result<Self> {
        Ok(Self { program: std::env::current_exe()?, state, descriptors, child: None, manager: service::manager() })
    }

    pub fn ensure_started(&mut self) -> io::Result<()> {
        if let Some(child) = &mut self.child {
            let Some(status) = child.try_wait()? else { return Ok(()) };
            log::warn!("the runner ended ({status}); starting another");
            self.child = None;
            self.manager.take_if(|_| status.code() == Some(1));
        }
        let mut command = self.manager.map_or_else(|| Command::new(&self.program), |manager| self.in_scope(manager));
        command.arg("runner").arg("--state").arg(&self.state).arg("--on-demand");
        command.args(self.manager.map(|_| "--delegated"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).env_remove("NOTIFY_SOCKET").env_remove("DULY_SOCKET");
        let (soft, hard) = self.descriptors;
        // SAFETY: both are plain system calls, which may be made between fork and exec.
        unsafe {
            command.pre_exec(move || Ok(nix::unistd::setsid().and(setrlimit(Resource::RLIMIT_NOFILE, soft, hard))?))
        };
        self.child = Some(command.spawn().inspect_err(|_| self.manager = None)?);
        Ok(())
    }

    /// In a scope the runner has cgroups to give out, and outlives a restart of the daemon's service. At a shutdown
    /// the daemon must stop first, or it would start another runner and lose more tasks to it.
    fn in_scope(&self, manager: &str) -> Command {
        let mut command = Command::new("systemd-run");
        command.args([manager, "--scope", "--quiet", "--collect", "--description=duly runner and running tasks"]);
        command.args(["--property=Delegate=yes", "--property=Before=duly.service"]).arg(&self.program);
        command
    }
}

/// Keeps the loop connected to the runner of `node`, for as long as the daemon lives.
pub async fn maintain(node: Node, address: Address, epoch: u64, mut own: Option<OwnRunner>, mailbox: Mailbox) {
    const PATIENCE: Duration = Duration::from_secs(1);
    let mut failing_for = Duration::ZERO;
    loop {
        let mut greeted = false;
        let error = match address.open(&Purpose::Control { version: runner::VERSION, epoch }).await {
            Ok(stream) => converse(&node, stream, &mailbox, &mut greeted).await,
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

/// Returns what ended the connection.
async fn converse(node: &Node, mut stream: UnixStream, mailbox: &Mailbox, greeted: &mut bool) -> io::Error {
    let (reading, mut writing) = stream.split();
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
            writing.write_all(&bytes).await?;
        }
        Ok(())
    };
    let ended = tokio::select! { biased; ended = receive => ended, ended = send => ended };
    ended.err().unwrap_or_else(|| io::Error::other("it closed the connection"))
}

async fn receive(mut stream: ReadHalf<'_>, mut deliver: impl FnMut(Report)) -> io::Result<()> {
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
