//! How everything else reaches the loop.

use tokio::sync::{mpsc, oneshot};

use super::Core;
use crate::model::{Code, Refusal};

pub type Command = Box<dyn FnOnce(&mut Core) + Send>;

/// It needs no bound of its own: a connection has one question open at a time, and connections are bounded.
#[derive(Clone)]
pub struct Mailbox(mpsc::UnboundedSender<Command>);

impl Mailbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Command>) {
        let (sender, commands) = mpsc::unbounded_channel();
        (Self(sender), commands)
    }

    pub fn tell(&self, act: impl FnOnce(&mut Core) + Send + 'static) {
        self.0.send(Box::new(act)).ok();
    }

    /// The answer comes once all that the loop had decided by then is durable, and so can be read from the store.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Core) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let begin = |core: &mut Core, reply| {
            let answer = question(core);
            core.answer(reply, answer);
        };
        self.request(begin).await
    }

    /// As `tell`, and returns once what that did is durable.
    pub async fn have(&self, act: impl FnOnce(&mut Core) + Send + 'static) -> Result<(), Refusal> {
        let question = |core: &mut Core| {
            act(core);
            Ok(())
        };
        self.ask(question).await
    }

    /// For a question that may take the loop more than one turn to answer. It is sent at once, awaited or not.
    pub fn request<T, F>(&self, begin: F) -> impl Future<Output = Result<T, Refusal>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Core, Reply<T>) + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        self.tell(|core| match core.is_stopping() {
            true => drop(reply.send(Err(Refusal::new(Code::Unavailable, "the daemon is stopping")))),
            false => begin(core, reply),
        });
        async {
            match answer.await {
                Ok(answer) => answer,
                // The daemon is exiting, and the closed connection tells the client all that is known.
                Err(_) => std::future::pending().await,
            }
        }
    }
}

pub type Reply<T> = oneshot::Sender<Result<T, Refusal>>;
