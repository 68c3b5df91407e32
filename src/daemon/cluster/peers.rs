//! What a node serves to the others: its runner and, while it leads, the API.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use hyper::{
    Method,
    body::Incoming,
    server::conn::http2,
    service::{Service as _, service_fn},
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional_with_sizes},
    net::{TcpListener, TcpStream, UnixStream},
    time::sleep,
};

use super::{
    Agent,
    leader_term::LeaderTerm,
    removal,
    tls::{Service, Tls},
};
use crate::{
    daemon::{
        http,
        http::{Connections, Origin},
        runners::link::Address,
    },
    model::{Caller, Node, Refusal},
    protocol::api::{Done, RemoveNodeQuery},
};

/// The header in which a node says whose request it passes on, as a `Sender` in JSON.
pub const SENDER: &str = "duly-sender";
/// HTTP/2's flow-control window for a whole connection. It is large, so that unread streams hold up no others.
pub const WINDOW: u32 = 1 << 30;
const RELAY_BUFFER: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Sender {
    pub caller: Caller,
    pub origin: Origin,
}

pub async fn serve(listener: TcpListener, agent: Arc<Agent>) {
    loop {
        match listener.accept().await {
            Ok((stream, from)) => {
                let report = move |ended: io::Result<()>| ended.inspect_err(|error| log::debug!("{from}: {error}"));
                tokio::spawn(serve_connection(stream, agent.clone()).map(report));
            }
            Err(error) => {
                log::warn!("cannot take a connection from a node: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, agent: Arc<Agent>) -> io::Result<()> {
    let (mut stream, service) = agent.tls.accept(stream).await?;
    if service == Service::Runner {
        let mut runner = agent.connect_runner().await?;
        return copy_bidirectional_with_sizes(&mut stream, &mut runner, RELAY_BUFFER, RELAY_BUFFER).await.map(drop);
    }
    let Some(leader_term) = agent.leader_term.borrow().clone() else { return Ok(()) };
    // Until it has this byte the other node sends nothing, and so knows that nothing was done.
    stream.write_all(&[1]).await?;
    stream.flush().await?;
    let connections = Arc::new(Connections::default());
    let service = service_fn(|request: Request<Incoming>| {
        let answer = answer(request.map(Body::new), agent.clone(), leader_term.clone(), connections.clone());
        answer.map(|answer| Ok::<_, Infallible>(answer.into_response()))
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .initial_connection_window_size(WINDOW)
        .max_concurrent_streams(None)
        .serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        served = connection => served.map_err(io::Error::other),
        () = leader_term.ended() => Ok(()),
    }
}

async fn answer(
    mut request: Request,
    agent: Arc<Agent>,
    leader_term: Arc<LeaderTerm>,
    connections: Arc<Connections>,
) -> Result<Response, Refusal> {
    let sender = request.headers().get(SENDER).and_then(|value| serde_json::from_slice(value.as_bytes()).ok());
    let Sender { caller, origin } = sender.ok_or_else(|| Refusal::invalid("the request does not say who sent it"))?;
    if let Some(path) = request.uri().path().strip_prefix("/v1/nodes/") {
        let (etcd, leader_term) = (agent.etcd.clone(), leader_term.clone());
        // A task of its own, so that a client that goes away does not stop it half way.
        let change = match (request.method(), path.split_once('/')) {
            (&Method::DELETE, None) => {
                caller.require_admin("remove a node")?;
                let query = serde_urlencoded::from_str(request.uri().query().unwrap_or_default());
                let RemoveNodeQuery { force } = query.map_err(|error| Refusal::invalid(error.to_string()))?;
                let node = path.into();
                Some(tokio::spawn(async move { removal::remove(node, force, &leader_term, &etcd).await }))
            }
            (&Method::POST, Some((node, "invite"))) => {
                caller.require_admin("invite a node")?;
                let node = node.into();
                Some(tokio::spawn(async move { removal::invite(node, &leader_term, &etcd).await }))
            }
            _ => None,
        };
        if let Some(change) = change {
            return change.await.expect("a panic ends the daemon").map(|()| http::json(&Done {}));
        }
    }
    request.extensions_mut().insert(connections.get(caller));
    request.extensions_mut().insert(origin);
    Ok(TowerToHyperService::new(leader_term.router.clone()).call(request).await.into_response())
}

/// Another node's runner, which the loop then reaches as it would its own.
pub fn runner_address(tls: Tls, node: Node, address: String) -> Address {
    Address::new(format!("{address} ({node})"), move || {
        let (tls, node, address) = (tls.clone(), node.clone(), address.clone());
        async move {
            let mut remote = tls.dial(&node, &address, Service::Runner).await?;
            let (near, mut far) = UnixStream::pair()?;
            tokio::spawn(async move {
                copy_bidirectional_with_sizes(&mut remote, &mut far, RELAY_BUFFER, RELAY_BUFFER).await
            });
            Ok(near)
        }
    })
}
