//! A task's output, which the runner has: reading its log, and attaching to it.

mod log;

use std::{io, os::fd::AsFd};

use axum::response::{IntoResponse, Response};
use hyper::{StatusCode, header, http::request::Parts, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

pub use self::log::log;
use super::call::{Answer, Call};
use crate::{
    daemon::runners::{link, link::Address},
    model::{Code, Id, Node, Refusal, WallTime},
    protocol::{api::ATTACH_PROTOCOL, runner::Purpose, stream::AttachQuery},
};

pub async fn attach(mut call: Call) -> Answer {
    let id = call.id().await?;
    let upgrade = upgrade(&mut call.parts)?;
    call.authorize(id).await?;
    let Some(task) = call.work(move |store| Ok(store.task(id, None)?)).await?.filter(|task| task.exec.attached) else {
        return Err(Refusal::new(Code::Conflict, format!("task {id} was not submitted as `attached`; read its log")));
    };
    let runner = address(&call, Node::local()).await?.connect().await.map_err(unreachable)?;
    Ok(hand_over(upgrade, id, task.header.submitted.wall, runner))
}

pub fn upgrade(request: &mut Parts) -> Result<(OnUpgrade, AttachQuery), Refusal> {
    let query = serde_urlencoded::from_str(request.uri.query().unwrap_or_default());
    let query = query.map_err(|error| Refusal::invalid(format!("in the query: {error}")))?;
    let asks_for_it = request.headers.get(header::UPGRADE).is_some_and(|protocol| protocol == ATTACH_PROTOCOL);
    let upgrade = request.extensions.remove::<OnUpgrade>().filter(|_| asks_for_it);
    Ok((upgrade.ok_or_else(|| Refusal::invalid(format!("this call needs `Upgrade: {ATTACH_PROTOCOL}`")))?, query))
}

/// Once the answer has been sent, gives the client's socket to the runner.
pub fn hand_over(
    (upgrade, query): (OnUpgrade, AttachQuery),
    task: Id,
    submitted: WallTime,
    runner: UnixStream,
) -> Response {
    // If any of this fails the client's socket closes, and it attaches again.
    tokio::spawn(async move {
        let client = upgrade.await.ok()?.downcast::<TokioIo<UnixStream>>().ok()?.io.into_inner().into_std().ok()?;
        link::attach(runner, &Purpose::Attach { task, submitted, setup: query.setup }, client.as_fd()).await.ok()
    });
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, ATTACH_PROTOCOL)];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

async fn address(call: &Call, node: Node) -> Result<Address, Refusal> {
    let unknown = Refusal::new(Code::NotFound, format!("the output is on the node {node}, which is not known here"));
    let find = call.ask(move |core, _| match core.runners.get(&node).ok_or(unknown)? {
        runner if runner.is_silent(core.now.steady) => Err(unreachable(io::Error::other("it does not answer"))),
        runner => Ok(runner.address.clone()),
    });
    find.await
}

fn unreachable(error: io::Error) -> Refusal {
    Refusal::new(Code::Unavailable, format!("cannot reach the runner, which has the task's output: {error}"))
}
