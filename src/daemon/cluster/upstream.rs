//! A node's one connection to the leader, which all its clients' requests share.

use std::{io, sync::Arc, time::Duration};

use axum::{body::Body, extract::Request, response::Response};
use hyper::{
    Method,
    client::conn::http2::{self, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::AsyncReadExt,
    sync::Mutex,
    time::{sleep, timeout},
};

use super::{Agent, peers::WINDOW, roster::Roster, tls::Service};
use crate::model::{Code, Refusal};

/// How long a request waits for there to be a leader: longer than it takes to replace one that died.
const PATIENCE: Duration = Duration::from_secs(12);
const PAUSE: Duration = Duration::from_millis(50);
/// A leader that answers no ping for this long counts as gone.
const PING: Duration = Duration::from_secs(4);
const STREAM_WINDOW: u32 = 512 << 10;

#[derive(Default)]
pub struct Upstream(Mutex<Option<SendRequest<Body>>>);

impl Upstream {
    pub async fn send(&self, request: Request, agent: &Agent) -> Result<Response, Refusal> {
        let mut leader = timeout(PATIENCE, self.connection(agent)).await.map_err(|_| {
            let advice = "check that a majority of etcd's members are up";
            Refusal::new(Code::Unavailable, format!("the cluster has no leader, and nothing was done; {advice}"))
        })?;
        let only_reads = request.method() == Method::GET || request.uri().path() == "/v1/wait";
        match leader.try_send_request(request).await {
            Ok(response) => Ok(response.map(Body::new)),
            Err(error) if only_reads || error.message().is_some() => {
                Err(Refusal::new(Code::Unavailable, "the cluster's leader went away, and nothing was done; try again"))
            }
            Err(_) => Err(Refusal::new(
                Code::OutcomeUnknown,
                "the cluster's leader went away before it had answered, so it is unknown whether this was done; a \
                 submission with a key is safe to send again",
            )),
        }
    }

    async fn connection(&self, agent: &Agent) -> SendRequest<Body> {
        let mut current = self.0.lock().await;
        loop {
            if let Some(open) = current.as_ref().filter(|connection| !connection.is_closed()) {
                return open.clone();
            }
            let roster = agent.roster.borrow().clone();
            match timeout(PING, connect(&roster, agent)).await {
                Ok(Ok(connection)) => *current = Some(connection),
                _ => sleep(PAUSE).await,
            }
        }
    }
}

async fn connect(roster: &Arc<Roster>, agent: &Agent) -> anyhow::Result<SendRequest<Body>> {
    let leader = roster.leader.clone().ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
    let member = roster.members.get(&leader.node).ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
    let mut stream = agent.tls.dial(&leader.node, &member.address, Service::Api).await?;
    stream.read_u8().await?;
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING)
        .keep_alive_timeout(PING)
        .keep_alive_while_idle(true)
        .initial_connection_window_size(WINDOW)
        .initial_stream_window_size(STREAM_WINDOW)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection);
    Ok(sender)
}
