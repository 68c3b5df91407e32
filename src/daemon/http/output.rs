//! A task's output, which the runner has: reading its log, and attaching to it.

use std::{io, os::fd::AsFd};

use axum::response::{IntoResponse, Response};
use hyper::{StatusCode, header, http::request::Parts, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::{io::AsyncReadExt, net::UnixStream};

use super::{
    call::{Answer, Call, Pieces, typed},
    views,
};
use crate::{
    daemon::link::{self, Address},
    model::{AttemptId, Code, Id, Node, Refusal},
    protocol::{
        api::{ATTACH_PROTOCOL, ATTEMPT_HEADER, LogQuery},
        runner::Purpose,
    },
};

const BYTES: &str = "application/octet-stream";

pub async fn log(mut call: Call) -> Answer {
    let (id, LogQuery { attempt, format, follow }) = (call.id().await?, call.query()?);
    let Some(attempt) = started(&call, id, attempt, follow).await? else { return Ok(typed(BYTES, "")) };
    let history = call.work(move |store| Ok(store.history(id, None)?)).await?;
    let found = history.into_iter().flat_map(|history| history.attempts).find(|past| past.id == attempt);
    let address = address(&call, found.ok_or(Refusal::no_such(id))?.placement.node).await?;
    let stream = address.open(&Purpose::Log { attempt, follow, format }).await.map_err(unreachable)?;
    Ok(([(ATTEMPT_HEADER, attempt.number.to_string())], Log(stream).respond(BYTES)).into_response())
}

/// The attempt that is meant, once it has started, or nothing for a task that has had none.
async fn started(call: &Call, task: Id, mut wanted: Option<u32>, follow: bool) -> Result<Option<AttemptId>, Refusal> {
    let is_named = wanted.is_some();
    loop {
        let look = call.ask(move |core, caller| {
            let standing = views::standing(&core.survey(), task)?;
            caller.check(task, &standing.owner)?;
            Ok((standing.progress, follow.then(|| core.watchers.watch(task))))
        });
        let (progress, watch) = look.await?;
        let watch = watch.filter(|_| !progress.state.has_ended());
        let is_coming = watch.is_some() && !progress.state.is_active();
        let number = *wanted.get_or_insert(progress.attempts + u32::from(is_coming));
        match watch {
            _ if (1..=progress.attempts).contains(&number) => return Ok(Some(AttemptId { task, number })),
            Some(watch) if number > 0 => watch.woken().await,
            _ if is_named => {
                let message = format!("task {task} has no attempt {number}; it has had {}", progress.attempts);
                return Err(Refusal::new(Code::NotFound, message));
            }
            _ => return Ok(None),
        }
    }
}

struct Log(UnixStream);

impl Pieces for Log {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, Refusal> {
        let mut piece = Vec::with_capacity(120 << 10);
        Ok((self.0.read_buf(&mut piece).await.map_err(unreachable)? > 0).then_some(piece))
    }
}

pub async fn attach(mut call: Call) -> Answer {
    let id = call.id().await?;
    let upgrade = upgrade(&mut call.parts)?;
    call.authorize(id).await?;
    if !call.work(move |store| Ok(store.task(id, None)?)).await?.is_some_and(|task| task.body.attached) {
        return Err(Refusal::new(Code::Conflict, format!("task {id} was not submitted as `attached`; read its log")));
    }
    let runner = address(&call, Node::local()).await?.connect().await.map_err(unreachable)?;
    Ok(hand_over(upgrade, id, runner))
}

pub fn upgrade(request: &mut Parts) -> Result<OnUpgrade, Refusal> {
    let asks_for_it = request.headers.get(header::UPGRADE).is_some_and(|protocol| protocol == ATTACH_PROTOCOL);
    let upgrade = request.extensions.remove::<OnUpgrade>().filter(|_| asks_for_it);
    upgrade.ok_or_else(|| Refusal::invalid(format!("this call needs `Upgrade: {ATTACH_PROTOCOL}`")))
}

/// Once the answer has been sent, gives the client's socket to the runner.
pub fn hand_over(upgrade: OnUpgrade, id: Id, runner: UnixStream) -> Response {
    // If any of this fails the client's socket closes, and it attaches again.
    tokio::spawn(async move {
        let client = upgrade.await.ok()?.downcast::<TokioIo<UnixStream>>().ok()?.io.into_inner().into_std().ok()?;
        link::attach(runner, id, client.as_fd()).await.ok()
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
