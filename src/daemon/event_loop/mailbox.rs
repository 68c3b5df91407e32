//! How everything else reaches the loop.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::sync::{mpsc, oneshot};

use super::{command::Command, view::CoreView};
use crate::model::{Code, Refusal};

pub type Reply<T> = oneshot::Sender<Result<T, Refusal>>;

/// It needs no bound of its own: a connection has one request open at a time, and connections are bounded.
#[derive(Clone)]
pub struct Mailbox {
    commands: mpsc::UnboundedSender<Command>,
    /// `Command::Stop` has been sent, so requests are refused.
    is_stopping: Arc<AtomicBool>,
}

impl Mailbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Command>) {
        let (commands, receiver) = mpsc::unbounded_channel();
        (Self { commands, is_stopping: Arc::default() }, receiver)
    }

    pub fn send(&self, command: Command) {
        self.commands.send(command).ok();
    }

    /// Sends a command that has a reply. It is sent at once, whether or not the reply is awaited.
    pub fn request<T, F>(&self, command: F) -> impl Future<Output = Result<T, Refusal>> + use<T, F>
    where
        F: FnOnce(Reply<T>) -> Command,
    {
        let (reply, answer) = oneshot::channel();
        if self.is_stopping.load(Relaxed) {
            reply.send(Err(Refusal::new(Code::Unavailable, "the daemon is stopping"))).ok();
        } else {
            self.send(command(reply));
        }
        async {
            match answer.await {
                Ok(answer) => answer,
                // The daemon is exiting, and the closed connection tells the client all that is known.
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// The answer comes once all that the loop had decided by then is durable, and so can be read from the store.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut CoreView) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let query = |reply: Reply<T>| {
            Command::Query(Box::new(|core| {
                let answer = question(core);
                Some(Box::new(|| drop(reply.send(answer))))
            }))
        };
        self.request(query).await
    }

    /// As `ask`, but the answer waits for no commit.
    pub async fn peek<T: Send + 'static>(
        &self,
        question: impl FnOnce(&CoreView) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let query = |reply: Reply<T>| {
            Command::Query(Box::new(|core| {
                reply.send(Ok(question(core))).ok();
                None
            }))
        };
        self.request(query).await
    }

    /// Returns once all that the loop has decided is durable.
    pub async fn stop(&self) -> Result<(), Refusal> {
        let stopped = self.request(|reply| Command::Stop { reply });
        self.is_stopping.store(true, Relaxed);
        stopped.await
    }
}
