//! A node's own socket. Most requests go to the leader; those that concern this very machine are answered here.

use std::sync::Arc;

use axum::{
    Router,
    body::{self, Body},
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hyper::{Uri, header::HeaderValue, service::Service};
use hyper_util::service::TowerToHyperService;

use super::{
    Agent,
    peers::{SENDER, Sender},
};
use crate::{
    daemon::{
        http::{self, Origin},
        metrics,
    },
    model::{Caller, Code, Id, MAX_REQUEST, Refusal},
    protocol::api::{Done, TaskView},
};

type Answer = Result<Response, Refusal>;

pub fn router(agent: Arc<Agent>) -> Router {
    let pass_on = async |State(agent): State<Arc<Agent>>, request: Request| {
        forward(&agent, http::caller(&request), request).await
    };
    Router::new()
        .route("/metrics", get(scrape))
        .route("/v1/stop", post(stop))
        .route("/v1/tasks/{id}/attach", post(attach))
        .fallback(pass_on)
        .with_state(agent)
}

async fn forward(agent: &Agent, caller: Caller, request: Request) -> Answer {
    let (mut parts, body) = request.into_parts();
    let sender = Sender { caller, origin: Origin { node: agent.cluster.node.clone(), pid: std::process::id() } };
    let sender = HeaderValue::from_bytes(&serde_json::to_vec(&sender).expect("it serialises"));
    parts.headers.insert(SENDER, sender.map_err(|_| Refusal::invalid("the user's name cannot be passed on"))?);
    let path = parts.uri.path_and_query().map_or("/", |path| path.as_str());
    parts.uri = Uri::try_from(format!("https://duly{path}")).map_err(|error| Refusal::invalid(error.to_string()))?;
    parts.extensions.clear();
    agent.upstream.send(Request::from_parts(parts, body), agent).await
}

/// Only the leader reports on tasks, so that a sum over the nodes counts each once.
async fn scrape(State(agent): State<Arc<Agent>>, request: Request) -> Response {
    let leader_term = agent.leader_term.borrow().clone();
    if let Some(leader_term) = leader_term {
        tokio::select! {
            answer = TowerToHyperService::new(leader_term.router.clone()).call(request) => return answer.into_response(),
            // Its loop will never answer.
            () = leader_term.ended() => {}
        }
    }
    http::exposition(metrics::of_follower())
}

async fn stop(State(agent): State<Arc<Agent>>, request: Request) -> Answer {
    http::caller(&request).require_admin("stop the daemon")?;
    agent.stop();
    Ok(http::json(&Done {}))
}

/// An attached task runs on the node that it was submitted on, whose runner is handed the client's socket.
async fn attach(State(agent): State<Arc<Agent>>, Path(id): Path<Id>, request: Request) -> Answer {
    let (caller, (mut parts, _)) = (http::caller(&request), request.into_parts());
    let upgrade = http::upgrade(&mut parts)?;
    let look = Request::get(format!("/v1/tasks/{id}")).body(Body::empty()).expect("the path is valid");
    let answer = forward(&agent, caller.clone(), look).await?;
    if !answer.status().is_success() {
        return Ok(answer);
    }
    let lost = |error: &dyn std::fmt::Display| Refusal::new(Code::Unavailable, format!("cannot attach: {error}"));
    let bytes = body::to_bytes(answer.into_body(), MAX_REQUEST.0 as usize).await.map_err(|error| lost(&error))?;
    let task: TaskView = serde_json::from_slice(&bytes).map_err(|error| lost(&error))?;
    caller.check(id, &task.owner)?;
    if task.spec.attached != Some(true) || task.spec.node.as_ref() != Some(&agent.cluster.node) {
        return Err(Refusal::new(Code::Conflict, format!("task {id} was not submitted as `attached` on this node")));
    }
    Ok(http::hand_over(upgrade, id, task.submitted_at, agent.connect_runner().await.map_err(|error| lost(&error))?))
}
