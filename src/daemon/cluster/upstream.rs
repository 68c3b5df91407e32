//! A node's one connection to the leader, which all its clients' requests share.

use std::{io, time::Duration};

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

use super::{Agent, peers::WINDOW, tls::Service};
use crate::model::{Code, Node, Refusal};

/// How long a request waits for there to be a leader: longer than it takes to replace one that died.
const LEADER_TIMEOUT: Duration = Duration::from_secs(12);
const PAUSE: Duration = Duration::from_millis(50);
/// A leader that answers no ping for this long counts as gone.
const PING: Duration = Duration::from_secs(4);
const STREAM_WINDOW: u32 = 512 << 10;

#[derive(Default)]
pub struct Upstream {
    connection: Mutex<Option<SendRequest<Body>>>,
    /// Why the leader could not be reached at the last try.
    fault: std::sync::Mutex<Option<String>>,
}

impl Upstream {
    pub async fn send(&self, request: Request, agent: &Agent) -> Result<Response, Refusal> {
        let connected = match timeout(LEADER_TIMEOUT, self.connection(agent)).await {
            Ok(connected) => connected,
            Err(_) => Err(self.diagnose(agent).await),
        };
        let mut leader =
            connected.map_err(|cause| Refusal::new(Code::Unavailable, format!("nothing was done, since {cause}")))?;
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

    /// Fails at once if waiting would not help.
    async fn connection(&self, agent: &Agent) -> Result<SendRequest<Body>, String> {
        let mut current = self.connection.lock().await;
        loop {
            let roster = agent.roster.borrow().clone();
            if let Some(failure) = agent.failure.get() {
                return Err(failure.clone());
            } else if roster.removed.contains(&agent.cluster.node) {
                return Err(agent.removal_notice());
            } else if let Some(open) = current.as_ref().filter(|connection| !connection.is_closed()) {
                return Ok(open.clone());
            }
            let mut fault = None;
            *current = None;
            if let Some((node, member)) = roster.leader.as_ref().and_then(|it| roster.members.get_key_value(&it.node)) {
                let address = &member.address;
                match timeout(PING, connect(node, address, agent)).await.unwrap_or_else(|late| Err(late.into())) {
                    Ok(connection) => *current = Some(connection),
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                        fault = Some(format!("the leader, {node} at {address}, takes no requests yet; see its log"));
                    }
                    Err(error) => {
                        fault = Some(format!(
                            "the leader, {node}, cannot be reached at {address} ({error}); check the firewall, its \
                             `listen` and `advertise`, and the certificates of both nodes"
                        ));
                    }
                }
            }
            *self.fault.lock().expect("a panic ends the daemon") = fault;
            if current.is_none() {
                sleep(PAUSE).await;
            }
        }
    }

    /// Why no leader has taken the request, the most basic cause first.
    async fn diagnose(&self, agent: &Agent) -> String {
        let advice = "check that a majority of etcd's members are up, and that they accept this node's certificate";
        let etcd = agent.etcd.fault().map(|fault| format!("{fault}; {advice}"));
        let leader = self.fault.lock().expect("a panic ends the daemon").clone();
        let causes = Vec::from_iter(etcd.or(leader).into_iter().chain(agent.own_fault().await));
        if causes.is_empty() {
            "the cluster has no leader; see the nodes' logs".into()
        } else {
            causes.join(". Also, ")
        }
    }
}

async fn connect(node: &Node, address: &str, agent: &Agent) -> io::Result<SendRequest<Body>> {
    let mut stream = agent.tls.dial(node, address, Service::Api).await?;
    stream.read_u8().await?;
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING)
        .keep_alive_timeout(PING)
        .keep_alive_while_idle(true)
        .initial_connection_window_size(WINDOW)
        .initial_stream_window_size(STREAM_WINDOW)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::spawn(connection);
    Ok(sender)
}
