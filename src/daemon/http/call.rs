//! One request, and what handlers do with it. A user's limits are applied here.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::stream;
use http_body_util::BodyExt;
use hyper::{Method, StatusCode, header, http::request::Parts};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    App, Origin,
    peers::{self, Peer},
};
use crate::{
    daemon::event_loop::{Command, CoreView, mailbox::Reply},
    model::{
        AttemptId, Caller, Code, Id, MAX_MEMORY, MAX_REQUEST, Refusal, Size, catch_panic, check_memory, document,
        parsed_json_size,
    },
    protocol::api::{Failure, WAITER_HEADER},
    store,
    store::Store,
};

pub type Answer = Result<Response, Refusal>;

/// A body up to this size is dealt with on the loop's thread, and counts against no limit.
pub const SMALL: usize = 16 << 10;
/// About the most that an answer holds, unless one task is larger.
pub const PAGE_BYTES: usize = 16 << 20;
/// What messages call the body.
pub const BODY: &str = "request";
pub const JSON: &str = "application/json";
pub const JSON_LINES: &str = "application/jsonl";

pub struct Call {
    pub app: Arc<App>,
    pub parts: Parts,
    peer: Arc<Peer>,
    /// The mutex is never locked: it lets a handler keep `&Call` across an await.
    body: std::sync::Mutex<Body>,
    /// This request's share of its user's bytes.
    permit: Option<OwnedSemaphorePermit>,
}

impl FromRequest<Arc<App>> for Call {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Refusal> {
        let (mut parts, body) = request.into_parts();
        let peer = parts.extensions.remove().expect("the server adds the peer");
        Ok(Self { app: app.clone(), parts, peer, body: body.into(), permit: None })
    }
}

impl Call {
    /// One that the daemon makes itself.
    pub fn own(app: &Arc<App>, body: Body) -> Self {
        let (parts, body) = Request::new(body).into_parts();
        Self { app: app.clone(), parts, peer: Peer::own(0), body: body.into(), permit: None }
    }

    pub fn caller(&self) -> &Caller {
        &self.peer.caller
    }

    pub fn origin(&self) -> Option<Origin> {
        self.parts.extensions.get().cloned()
    }

    /// The attempt that the request claims to come from, and that will wait for the result.
    pub fn waiter(&self) -> Result<Option<AttemptId>, Refusal> {
        let Some(marker) = self.parts.headers.get(WAITER_HEADER) else { return Ok(None) };
        let attempt = marker.to_str().ok().and_then(|marker| AttemptId::parse(marker.split_once('-')?.0));
        attempt.map(Some).ok_or_else(|| Refusal::invalid("the header Duly-Waiter must be a task's DULY_TREE"))
    }

    pub fn require_admin(&self, to: &str) -> Result<(), Refusal> {
        self.caller().require_admin(to)
    }

    /// Refuses a task or job that is not there, or not the caller's.
    pub async fn authorize(&self, id: Id) -> Result<(), Refusal> {
        self.ask(move |core, caller| caller.check(id, core.queries().owner(id).ok_or(Refusal::no_such(id))?)).await
    }

    /// The one variable part of the path.
    pub async fn name(&mut self) -> Result<String, Refusal> {
        let name = Path::from_request_parts(&mut self.parts, &()).await;
        name.map(|Path(name)| name).map_err(|rejection| Refusal::invalid(rejection.body_text()))
    }

    pub async fn id(&mut self) -> Result<Id, Refusal> {
        let text = self.name().await?;
        text.parse().map_err(|error| Refusal::invalid(format!("{text:?} is {error}")))
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        // In a query, a filter that is left blank is no filter. In a bulk operation it must not come to mean everything.
        let is_blank = |pair: &str| self.parts.method == Method::GET && matches!(pair.split_once('='), Some((_, "")));
        let pairs = self.parts.uri.query().unwrap_or_default().split('&').filter(|pair| !is_blank(pair));
        let uri = format!("/?{}", Vec::from_iter(pairs).join("&")).parse().expect("it is part of a valid URI");
        let parsed = catch_panic(|| Query::try_from_uri(&uri)).map_err(Refusal::invalid)?;
        parsed.map(|Query(query)| query).map_err(|rejection| {
            let cause = std::error::Error::source(&rejection).map(ToString::to_string).unwrap_or_default();
            let cause = cause.split_inclusive(": ").map(document::plain).collect::<String>();
            Refusal::invalid(format!("in the query, {cause}"))
        })
    }

    pub fn has_toml(&self) -> bool {
        self.parts
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/toml"))
    }

    /// Sets aside some of the user's bytes for this request, in place of what it had, and waits until they are free.
    pub async fn reserve(&mut self, bytes: usize) {
        self.permit = None;
        self.permit = self.peer.bytes.clone().acquire_many_owned(bytes.min(peers::BYTES) as u32).await.ok();
    }

    pub async fn bytes(&mut self, limit: Size) -> Result<Vec<u8>, Refusal> {
        let mut body = std::mem::take(self.body.get_mut().expect("it is never locked"));
        let mut bytes = Vec::new();
        loop {
            let (least, most) = (body.size_hint().lower(), body.size_hint().upper());
            let size = least.saturating_add(bytes.len() as u64);
            if size > limit.0 {
                return Err(Refusal::new(Code::TooLarge, format!("the request is over the limit of {limit}")));
            }
            if size > SMALL as u64 && self.permit.is_none() {
                self.reserve(if most.is_some() { size } else { limit.0 } as usize).await;
            }
            bytes.reserve(least.min(MAX_REQUEST.0) as usize);
            let Some(frame) = body.frame().await else { return Ok(bytes) };
            let frame = frame.map_err(|error| Refusal::invalid(format!("the request was cut short: {error}")))?;
            bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }

    /// Reads the body and makes something of it, on another thread if it is large.
    pub async fn with_body<T: Send + 'static>(
        &mut self,
        make: impl FnOnce(&[u8]) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let bytes = self.bytes(MAX_REQUEST).await?;
        let is_small = bytes.len() <= SMALL;
        let make = move || catch_panic(|| make(&bytes)).map_err(Refusal::invalid)?;
        if is_small { make() } else { self.work(|_| make()).await }
    }

    /// The body as JSON. None at all is an empty object.
    pub async fn json<T: DeserializeOwned + Send + 'static>(&mut self) -> Result<T, Refusal> {
        self.with_body(|bytes| parse(if bytes.is_empty() { b"{}" } else { bytes })).await
    }

    /// As `Mailbox::ask`.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut CoreView, &Caller) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let peer = self.peer.clone();
        self.app.mailbox.ask(move |core| question(core, &peer.caller)).await
    }

    /// Sends a command, and asks a question about the state that it leaves.
    pub async fn request_and_ask<T, U: Send + 'static>(
        &self,
        command: impl FnOnce(Reply<T>) -> Command,
        question: impl FnOnce(&mut CoreView, &Caller) -> Result<U, Refusal> + Send + 'static,
    ) -> Result<(T, U), Refusal> {
        // Both are sent before this task yields, so no other request comes between them.
        let reply = self.app.mailbox.request(command);
        let answer = self.ask(question).await;
        Ok((reply.await?, answer?))
    }

    /// Runs on another thread what could hold up the loop: long work, and reads, which wait for the writer.
    pub async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (turn, store) = (self.peer.threads.clone().acquire_owned().await, self.app.store.clone());
        let done = tokio::task::spawn_blocking(move || (work(&store), turn).0).await;
        done.unwrap_or_else(|error| Err(Refusal::new(Code::Internal, error.to_string())))
    }

    /// For an answer that may be large: it is rendered on another thread, and counts as held until it has been read.
    pub async fn large_json(self, value: impl Serialize + Send + 'static) -> Answer {
        let bytes = self.work(move |_| Ok(line(&value))).await?;
        Ok(self.large(JSON, bytes))
    }

    pub fn large(self, content_type: &'static str, bytes: Vec<u8>) -> Response {
        struct Unread(Vec<u8>, #[expect(dead_code, reason = "it is here to be dropped")] Option<OwnedSemaphorePermit>);
        impl AsRef<[u8]> for Unread {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        typed(content_type, Bytes::from_owner(Unread(bytes, self.permit)))
    }
}

/// For a handler that takes the request whole.
#[cfg(feature = "cluster")]
pub fn caller(request: &Request) -> Caller {
    request.extensions().get::<Arc<Peer>>().expect("the server adds the peer").caller.clone()
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    check_memory("the request", parsed_json_size(bytes), MAX_MEMORY)?;
    document::text(BODY, bytes).and_then(|text| document::json(BODY, 1, text)).map_err(Refusal::invalid)
}

pub fn line(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    append_line(value, &mut bytes);
    bytes
}

pub fn append_line(value: &impl Serialize, bytes: &mut Vec<u8>) {
    serde_json::to_writer(&mut *bytes, value).expect("the API's types serialise");
    bytes.push(b'\n');
}

pub fn json(value: &impl Serialize) -> Response {
    typed(JSON, line(value))
}

pub fn typed(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

pub fn created_if(created: bool, mut response: Response) -> Response {
    *response.status_mut() = if created { StatusCode::CREATED } else { StatusCode::OK };
    response
}

/// A body that is made a piece at a time, and only as fast as the client reads.
pub trait Pieces: Send + Sized + 'static {
    /// Nothing at the end. An error breaks the connection, so that the client does not take a part for the whole.
    fn next(&mut self) -> impl Future<Output = Result<Option<Vec<u8>>, Refusal>> + Send;

    fn respond(self, content_type: &'static str) -> Response {
        let next = async |mut pieces: Self| Ok::<_, Refusal>(pieces.next().await?.map(|piece| (piece, pieces)));
        typed(content_type, Body::from_stream(stream::try_unfold(self, next)))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::NotFound | Code::IsJob => StatusCode::NOT_FOUND,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::Conflict => StatusCode::CONFLICT,
            Code::Unfit => StatusCode::UNPROCESSABLE_ENTITY,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::OutcomeUnknown => StatusCode::GATEWAY_TIMEOUT,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, json(&Failure { error: self })).into_response()
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        Self::new(Code::Internal, format!("cannot read the store: {error}"))
    }
}
