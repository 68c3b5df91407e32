//! The HTTP client: blocking calls on one thread, a connection each.

pub mod address;
pub mod attach;
pub mod outdated;
pub mod pipeline;

use std::{
    io::{self, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::{Method, body::Incoming, header};
use hyper_util::rt::TokioIo;
use serde::{Serialize, de::DeserializeOwned};
use tokio::runtime::{Builder, Runtime};

use self::address::{Address, is_absent};
use super::{on_demand, render::output::note};
use crate::{
    model::{Code, Env, MAX_REQUEST, Refusal},
    protocol::{
        api::{ATTACH_PROTOCOL, Failure, WAITER_HEADER},
        paths, revision,
    },
};

/// The connection broke before the whole answer had come.
#[derive(Debug, thiserror::Error)]
#[error("the daemon went away before it had answered")]
pub struct Lost;

/// The code of the daemon's refusal, if that is what the error is.
pub fn code(error: &anyhow::Error) -> Option<Code> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

/// What identifies the task that this process is part of, if any.
pub fn own_task() -> Option<String> {
    std::env::var(Env::MARKER).ok().filter(|marker| !marker.is_empty())
}

#[derive(Clone)]
pub struct Request {
    method: Method,
    path: String,
    body: Bytes,
    upgrade: bool,
    waiter: Option<String>,
}

impl Request {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method, path: revision::add(&path.into()), body: Bytes::new(), upgrade: false, waiter: None }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn post(path: impl Into<String>) -> Self {
        Self::new(Method::POST, path)
    }

    /// For a daemon of any version.
    pub fn without_revision(self) -> Self {
        Self { path: revision::strip(&self.path).unwrap_or(self.path), ..self }
    }

    pub fn query(self, query: &impl Serialize) -> Self {
        let query = serde_urlencoded::to_string(query).expect("queries are flat");
        Self { path: if query.is_empty() { self.path } else { format!("{}?{query}", self.path) }, ..self }
    }

    pub fn body(self, body: Vec<u8>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        self.body(serde_json::to_vec(body).expect("requests serialise"))
    }

    /// Asks to go over to `stream` frames.
    pub fn upgrade(self) -> Self {
        Self { upgrade: true, ..self }
    }

    /// Inside a task, says that the task waits for the result.
    pub fn awaited(self) -> Self {
        Self { waiter: own_task(), ..self }
    }

    /// Refuses a body that the daemon would, without sending it.
    pub fn within_limit(self) -> Result<Self> {
        if self.body.len() as u64 > MAX_REQUEST.0 {
            bail!("the request is over the limit of {MAX_REQUEST}; split the job, or move data into files");
        }
        Ok(self)
    }

    fn http(&self) -> Result<hyper::Request<Full<Bytes>>> {
        let mut request = hyper::Request::builder().method(&self.method).uri(&self.path).header(header::HOST, "duly");
        if self.upgrade {
            request = request.header(header::CONNECTION, "upgrade").header(header::UPGRADE, ATTACH_PROTOCOL);
        } else if !self.body.is_empty() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        if let Some(waiter) = &self.waiter {
            request = request.header(WAITER_HEADER, waiter);
        }
        Ok(request.body(Full::new(self.body.clone()))?)
    }
}

/// A whole answer, as the daemon sent it.
pub struct Answer(pub Bytes);

impl Answer {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.0).context("cannot read the daemon's answer; is it another version of duly?")
    }
}

/// An answer whose body is still to be read.
pub struct Response {
    response: hyper::Response<Incoming>,
    unread: Bytes,
    runtime: Runtime,
}

impl Response {
    fn exchange(stream: UnixStream, request: &Request) -> Result<Self> {
        let (request, runtime) = (request.http()?, Builder::new_current_thread().enable_io().build()?);
        stream.set_nonblocking(true)?;
        let response = runtime.block_on(async {
            let stream = TokioIo::new(tokio::net::UnixStream::from_std(stream)?);
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
            tokio::spawn(connection.with_upgrades());
            anyhow::Ok(sender.send_request(request).await.map_err(|_| Lost)?)
        })?;
        let (status, response) = (response.status(), Self { response, unread: Bytes::new(), runtime });
        if status.is_client_error() || status.is_server_error() {
            let failure = response.whole()?.parse::<Failure>();
            return Err(failure.with_context(|| format!("the daemon answered {status}"))?.error.into());
        }
        Ok(response)
    }

    /// Whether the request made something new, and did not match a key.
    pub fn is_created(&self) -> bool {
        self.response.status() == hyper::StatusCode::CREATED
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub fn chunk(&mut self) -> Result<Option<Bytes>, Lost> {
        let frame = self.runtime.block_on(self.response.body_mut().frame()).transpose().map_err(|_| Lost)?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub fn whole(self) -> Result<Answer> {
        Ok(Answer(self.runtime.block_on(self.response.collect()).map_err(|_| Lost)?.to_bytes()))
    }

    /// Writes the body as it arrives.
    pub fn copy_to(mut self, out: &mut impl Write) -> Result<()> {
        while let Some(chunk) = self.chunk()? {
            out.write_all(&chunk)?;
        }
        Ok(())
    }

    /// The bare connection, and what has been read from it already.
    pub fn upgraded(self) -> Result<(UnixStream, Bytes)> {
        let upgraded = self.runtime.block_on(hyper::upgrade::on(self.response)).map_err(|_| Lost)?;
        let parts = upgraded.downcast::<TokioIo<tokio::net::UnixStream>>().expect("the connection is a Unix socket");
        let stream = parts.io.into_inner().into_std()?;
        stream.set_nonblocking(false)?;
        Ok((stream, parts.read_buf))
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(chunk) = self.chunk().map_err(io::Error::other)? else { return Ok(0) };
            self.unread = chunk;
        }
        (&mut self.unread).reader().read(buffer)
    }
}

#[derive(Clone)]
pub struct Client {
    pub address: Address,
}

impl Client {
    pub fn new(options: &address::Options) -> Result<Self> {
        Ok(Self { address: Address::choose(options)? })
    }

    /// The socket of a daemon that is running.
    pub fn socket(&self) -> Result<PathBuf> {
        self.connect().map(|_| self.address.socket())
    }

    fn connect(&self) -> Result<UnixStream> {
        self.address.connect().or_else(|error| match &self.address {
            Address::Own(state) if is_absent(&error) => on_demand::connect(state),
            address => Err(address.explain(&error)),
        })
    }

    pub fn send(&self, request: &Request) -> Result<Response> {
        self.exchange(self.connect()?, request)
    }

    pub fn has_outdated_daemon(&self) -> bool {
        let answer = self.address.connect().map(|stream| Response::exchange(stream, &Request::get("/v1/status")));
        matches!(answer, Ok(Err(error)) if outdated::is_outdated_refusal(&error))
    }

    fn exchange(&self, stream: UnixStream, request: &Request) -> Result<Response> {
        let mut response = Response::exchange(stream, request);
        // An older daemon hangs up on a large request without reading it.
        let was_cut_off = |error: &anyhow::Error| error.is::<Lost>() && !request.body.is_empty();
        if let Err(error) = &response
            && (outdated::is_outdated_refusal(error) || was_cut_off(error) && self.has_outdated_daemon())
        {
            outdated::retire(self)?;
            response = Response::exchange(self.connect()?, request);
        }
        // The user of a daemon on demand may not know where its configuration is.
        response.map_err(|mut error| {
            if let (Address::Own(_), Some(Refusal { code: Code::Unfit, message, .. })) =
                (&self.address, error.downcast_mut::<Refusal>())
                && let Ok(file) = paths::user_config()
            {
                *message += &format!("; to change that, edit {} and run `duly stop`", file.display());
            }
            error
        })
    }

    /// A GET is sent once more if the daemon dies before it has answered.
    pub fn call(&self, request: &Request) -> Result<Answer> {
        let ask = || self.send(request)?.whole();
        ask().or_else(|error| if error.is::<Lost>() && request.method == Method::GET { ask() } else { Err(error) })
    }

    pub fn fetch<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.call(request)?.parse()
    }

    /// For a request that is safe to repeat, to a daemon that was there before: sends it until `read` has had the
    /// answer, however often the daemon restarts. `request` is asked again each time, and may give up.
    pub fn persist<T>(
        &self,
        mut request: impl FnMut() -> Result<Request>,
        mut read: impl FnMut(Response) -> Result<T>,
    ) -> Result<T> {
        const LONGEST_PAUSE: Duration = Duration::from_millis(250);
        const WARN_AFTER: Duration = Duration::from_secs(5);
        let (mut pause, mut last_seen, mut told) = (Duration::from_millis(1), Instant::now(), false);
        loop {
            let request = request()?;
            if let Some(stream) = self.reconnect()? {
                match self.exchange(stream, &request).and_then(&mut read) {
                    Err(error) if error.is::<Lost>() || code(&error) == Some(Code::Unavailable) => {}
                    answer => return answer,
                }
                last_seen = Instant::now();
            } else if last_seen.elapsed() > WARN_AFTER && !std::mem::replace(&mut told, true) {
                note!("duly: the daemon has stopped; waiting for it to come back");
            }
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// A daemon that crashed leaves its socket behind, and is started again. A daemon that was stopped is not.
    fn reconnect(&self) -> Result<Option<UnixStream>> {
        // A daemon that one of its own tasks started would be slowed with that task, and ended as its leftover.
        let is_its_task =
            own_task().is_some() && std::env::var_os("DULY_SOCKET").is_some_and(|its| its == self.address.socket());
        match (self.address.connect(), &self.address) {
            (Ok(stream), _) => Ok(Some(stream)),
            (Err(error), Address::Own(state)) if error.kind() == ErrorKind::ConnectionRefused && !is_its_task => {
                on_demand::connect(state).map(Some)
            }
            (Err(error), _) if is_absent(&error) => Ok(None),
            (Err(error), address) => Err(address.explain(&error)),
        }
    }
}
