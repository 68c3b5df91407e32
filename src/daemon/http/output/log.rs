//! Reading a log from its runner, which sends frames: all of it, or an error.

use std::time::Duration;

use axum::response::IntoResponse;
use tokio::{io::AsyncReadExt, net::UnixStream, time::timeout};

use super::{address, unreachable};
use crate::{
    daemon::http::{
        call::{Answer, Call, Pieces, typed},
        views,
    },
    model::{Attempt, Code, Id, Refusal},
    protocol::{
        api::{ATTEMPT_HEADER, LogQuery},
        runner::{LogFormat, Purpose},
        stream::{self, Tag},
    },
};

const BYTES: &str = "application/octet-stream";
const PIECE: usize = 120 << 10;
/// Nothing wakes a watcher when an attempt fails and is to be retried, or when it reaches its runner.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

pub async fn log(mut call: Call) -> Answer {
    let (id, LogQuery { attempt, format, follow }) = (call.id().await?, call.query()?);
    let Some(attempt) = started(&call, id, attempt, follow).await? else { return Ok(typed(BYTES, "")) };
    let header = [(ATTEMPT_HEADER, attempt.id.number.to_string())];
    let mut log = Log { call, attempt, format, follow, stage: Stage::Read, frames: Vec::new(), seen: 0, missing: 0 };
    log.open().await?;
    Ok((header, log.respond(BYTES)).into_response())
}

/// The attempt that is meant, once it has started, or nothing for a task that has had none.
async fn started(call: &Call, task: Id, mut wanted: Option<u32>, follow: bool) -> Result<Option<Attempt>, Refusal> {
    let is_named = wanted.is_some();
    loop {
        let look = call.ask(move |core, caller| {
            let status = views::status(&core.queries(), task)?;
            caller.check(task, &status.owner)?;
            Ok((status.progress, follow.then(|| core.watchers.watch(task))))
        });
        let (progress, watch) = look.await?;
        let watch = watch.filter(|_| !progress.state.has_ended());
        let is_coming = watch.is_some() && !progress.state.is_active();
        let number = *wanted.get_or_insert(progress.attempts + u32::from(is_coming));
        match watch {
            _ if (1..=progress.attempts).contains(&number) => return stored(call, task, number).await.map(Some),
            Some(watch) if number > 0 => watch.woken().await,
            _ if is_named => {
                let message = format!("task {task} has no attempt {number}; it has had {}", progress.attempts);
                return Err(Refusal::new(Code::NotFound, message));
            }
            _ => return Ok(None),
        }
    }
}

async fn stored(call: &Call, task: Id, number: u32) -> Result<Attempt, Refusal> {
    let history = call.work(move |store| Ok(store.history(task, None)?)).await?.ok_or(Refusal::no_such(task))?;
    let found = history.attempts.into_iter().find(|past| past.id.number == number);
    found.ok_or_else(|| Refusal::new(Code::NotFound, format!("attempt {number} of task {task} is no longer kept")))
}

struct Log {
    call: Call,
    attempt: Attempt,
    format: LogFormat,
    follow: bool,
    stage: Stage,
    /// What has come from the runner and is not a whole frame yet.
    frames: Vec<u8>,
    /// Bytes of output so far, and how many of them the log does not hold.
    seen: u64,
    missing: u64,
}

enum Stage {
    Reading(UnixStream),
    /// The runner has sent all that it has.
    Read,
    Done,
}

impl Pieces for Log {
    async fn next(&mut self) -> Result<Option<Vec<u8>>, Refusal> {
        let mut piece = Vec::new();
        while piece.is_empty() {
            match &mut self.stage {
                Stage::Reading(runner) => {
                    self.frames.reserve(PIECE);
                    if runner.read_buf(&mut self.frames).await.map_err(unreachable)? == 0 {
                        return Err(unreachable(std::io::ErrorKind::UnexpectedEof.into()));
                    }
                    self.take_frames(&mut piece);
                }
                Stage::Read if self.follow && self.attempt.end.is_none() => self.await_result().await?,
                Stage::Read => self.finish(&mut piece),
                // These formats have no way to show a gap.
                Stage::Done if self.missing > 0 && matches!(self.format, LogFormat::Stdout | LogFormat::Stderr) => {
                    // The server flushes only while the body has nothing ready.
                    tokio::task::yield_now().await;
                    return Err(Refusal::new(Code::NotFound, format!("the log lacks {} bytes", self.missing)));
                }
                Stage::Done => return Ok(None),
            }
        }
        Ok(Some(piece))
    }
}

impl Log {
    async fn open(&mut self) -> Result<(), Refusal> {
        if self.attempt.may_have_log() {
            let (attempt, follow, written) = (self.attempt.log(), self.follow, self.attempt.log_written());
            let runner = address(&self.call, self.attempt.placement.node.clone()).await?;
            let stream = runner.open(&Purpose::Log { attempt, follow, written }).await;
            self.stage = Stage::Reading(stream.map_err(unreachable)?);
        }
        Ok(())
    }

    fn take_frames(&mut self, piece: &mut Vec<u8>) {
        let (mut frames, mut used) = (std::mem::take(&mut self.frames), 0);
        while let Some((tag, payload)) = stream::split(&frames[used..]) {
            used += stream::HEADER + payload.len();
            match (tag, payload.try_into()) {
                (Tag::Gap, Ok(length)) => self.gap(u64::from_le_bytes(length), piece),
                (Tag::End, _) => self.stage = Stage::Read,
                _ => self.output(tag, payload, piece),
            }
        }
        frames.drain(..used);
        self.frames = frames;
    }

    fn output(&mut self, tag: Tag, bytes: &[u8], piece: &mut Vec<u8>) {
        self.seen += bytes.len() as u64;
        match (self.format, tag) {
            (LogFormat::Frames, _) => stream::push(tag, bytes, piece),
            (LogFormat::Stdout, Tag::Stderr) | (LogFormat::Stderr, Tag::Stdout) => {}
            _ => piece.extend_from_slice(bytes),
        }
    }

    fn gap(&mut self, length: u64, piece: &mut Vec<u8>) {
        self.seen += length;
        self.missing += length;
        match self.format {
            LogFormat::Frames => stream::push(Tag::Gap, &length.to_le_bytes(), piece),
            LogFormat::Merged => piece.extend(stream::gap_line(length).bytes()),
            LogFormat::Stdout | LogFormat::Stderr => {}
        }
    }

    /// Only the result says how much output there was. A runner that sent nothing may not have heard of the attempt
    /// yet, so it is asked again.
    async fn await_result(&mut self) -> Result<(), Refusal> {
        let id = self.attempt.id;
        let watch = self.call.ask(move |core, _| Ok(core.watchers.watch(id.task))).await?;
        match started(&self.call, id.task, Some(id.number), true).await {
            Ok(Some(attempt)) => self.attempt = attempt,
            Err(refusal) if refusal.code != Code::NotFound => return Err(refusal),
            // The task has been removed, or was cancelled before it had a process.
            _ => {
                self.follow = false;
                return Ok(());
            }
        }
        if self.attempt.end.is_none() {
            _ = timeout(LOOK_AGAIN, watch.woken()).await;
        }
        if self.seen == 0 { self.open().await } else { Ok(()) }
    }

    /// The log may be shorter than the result says, or gone: the disk was full, or the task was imported.
    fn finish(&mut self, piece: &mut Vec<u8>) {
        self.stage = Stage::Done;
        let Some(output) = self.attempt.end.as_ref().map(|end| end.output.0) else { return };
        if output > self.seen {
            self.gap(output - self.seen, piece);
        }
        if self.format == LogFormat::Frames {
            stream::push(Tag::End, &self.attempt.id.number.to_le_bytes(), piece);
        }
    }
}
