//! Taking connections: the API's on the Unix socket, and Prometheus's on a TCP address.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    Router,
    response::{IntoResponse, Response},
};
use hyper::{
    Request, StatusCode,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::{TcpListener, UnixStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinHandle,
    time::timeout,
};

use super::peers::{Peer, Peers};
use crate::{
    daemon::process::listener::Listener,
    model::{Code, Refusal},
    protocol::revision,
};

/// For the store, the runner and the daemon's own needs.
const SPARE_DESCRIPTORS: u64 = 24;
const MOST_CONNECTIONS: u64 = 16_384;
const SCRAPES_AT_ONCE: usize = 8;
const SCRAPE_TIME: Duration = Duration::from_secs(5);
/// For a client with too many connections to send the request that is refused.
const REFUSAL_TIME: Duration = Duration::from_millis(200);

pub async fn serve(listener: Listener, router: Router, descriptors: u64) {
    // A connection that reads a log takes a second descriptor.
    let most = (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(4, MOST_CONNECTIONS) as usize;
    let (room, peers) = (Arc::new(Semaphore::new(most)), Arc::new(Peers::new(most)));
    loop {
        let (stream, permit) = accept(&room, || listener.accept()).await;
        let (peers, router) = (peers.clone(), router.clone());
        tokio::spawn(async move { (converse(stream, &peers, router).await, permit).0 });
    }
}

async fn accept<S, A, F>(room: &Arc<Semaphore>, accept: impl Fn() -> F) -> (S, OwnedSemaphorePermit)
where
    F: Future<Output = io::Result<(S, A)>>,
{
    let permit = room.clone().acquire_owned().await.expect("it is never closed");
    loop {
        match accept().await {
            Ok((stream, _)) => return (stream, permit),
            Err(error) => log::warn!("cannot take a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn converse(stream: UnixStream, peers: &Peers, router: Router) -> Option<()> {
    let peer = peers.get(stream.peer_cred().ok()?.uid().into()).await?;
    let Ok(_permit) = peer.connections.clone().try_acquire_owned() else {
        let (owner, limit) = (&peer.caller.owner, peer.connection_limit);
        let refusal = Refusal::new(Code::TooMany, format!("{owner} is at the limit of {limit} connections at once"));
        return answer_once(stream, REFUSAL_TIME, |_| std::future::ready(refusal.clone().into_response())).await;
    };
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        if let Some(plain) =
            request.uri().path_and_query().and_then(|path| revision::strip(path.as_str())?.parse().ok())
        {
            *request.uri_mut() = plain;
        }
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    http1::Builder::new()
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await
        .ok()
}

async fn answer_once<F: Future<Output = Response>>(
    stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin,
    limit: Duration,
    answer: impl Fn(Request<Incoming>) -> F,
) -> Option<()> {
    let service = service_fn(|request| futures_util::FutureExt::map(answer(request), Ok::<_, Infallible>));
    let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
    timeout(limit, connection).await.ok()?.ok()
}

/// The TCP address, if there is one. It serves `/metrics` and nothing else, since it cannot tell who is asking.
pub struct Scrapes {
    router: Router,
    serving: Option<(SocketAddr, JoinHandle<()>)>,
}

impl Scrapes {
    /// Any user can take the address first, and that must not keep tasks from running.
    pub async fn start(router: Router, address: Option<SocketAddr>) -> Self {
        let mut scrapes = Self { router, serving: None };
        if let Err(error) = scrapes.listen(address).await {
            log::error!("{error:#}; going on without it until a reload");
        }
        scrapes
    }

    /// If the new address cannot be had, the old one stays.
    pub async fn listen(&mut self, address: Option<SocketAddr>) -> anyhow::Result<()> {
        if address == self.serving.as_ref().map(|(address, _)| *address) {
            return Ok(());
        }
        let mut serving = None;
        if let Some(address) = address {
            let listener = TcpListener::bind(address).await;
            let listener = listener.with_context(|| format!("cannot listen on {address}, the `metrics` address"))?;
            log::info!("metrics are at http://{}/metrics", listener.local_addr()?);
            serving = Some((address, tokio::spawn(serve_scrapes(listener, self.router.clone()))));
        }
        std::mem::replace(&mut self.serving, serving).inspect(|(_, old)| old.abort());
        Ok(())
    }
}

async fn serve_scrapes(listener: TcpListener, router: Router) {
    let (room, own) = (Arc::new(Semaphore::new(SCRAPES_AT_ONCE)), Peer::own(0));
    loop {
        let (stream, permit) = accept(&room, || listener.accept()).await;
        let (router, own) = (TowerToHyperService::new(router.clone()), own.clone());
        let answer = move |mut request: Request<Incoming>| {
            let router = router.clone();
            request.extensions_mut().insert(own.clone());
            async move {
                match request.uri().path() {
                    "/metrics" => router.call(request).await.into_response(),
                    _ => (StatusCode::NOT_FOUND, "only /metrics is served here\n").into_response(),
                }
            }
        };
        tokio::spawn(async move { (answer_once(stream, SCRAPE_TIME, answer).await, permit).0 });
    }
}
