//! Taking in what a runner reports.

use super::Core;
use crate::{
    daemon::runners::link::Link,
    model::{Node, printable},
    protocol::runner::{Finished, Hello, Report},
    scheduler::RunnerState,
};

impl Core {
    pub(super) fn take_report(&mut self, node: &Node, link: Link, report: Report) {
        match report {
            // The node came back just as it was being removed.
            _ if self.runners.get(node).is_none() => {}
            Report::Hello(hello) => self.take_hello(node, link, *hello),
            Report::Finished(finished) => {
                let Finished { attempt, started_at, end } = *finished;
                self.scheduler.finished(attempt, started_at, end, self.now);
                self.take_output();
                self.runners.forget(node, attempt, &self.outbox);
            }
            Report::Pong(tasks) => self.runners.confirm(node, &tasks),
            Report::Load(load) => self.scheduler.observe(node, &load, self.now),
            Report::Detached(id) => match self.store.task(id, None) {
                // The client may be that of another store's task.
                Ok(Some(task)) if task.exec.attached => self.scheduler.detached(id, self.now),
                Ok(_) => {}
                Err(error) => self.failure = Some(error),
            },
            Report::Notified { number, result } => {
                self.metrics.notification(result.is_ok());
                if let Err(error) = &result {
                    log::warn!("a notify command failed: {}", printable(error));
                }
                if let Some(complaint) = self.events.notifier.finished(number, result, self.now.steady) {
                    log::error!("{complaint}");
                }
            }
        }
    }

    fn take_hello(&mut self, node: &Node, link: Link, mut hello: Hello) {
        // What was decided for the runner before must not reach this one.
        self.take_output();
        let results: Vec<_> = hello.finished.iter().map(|finished| finished.attempt).collect();
        let state = RunnerState {
            incarnation: hello.incarnation,
            clean: std::mem::take(&mut hello.clean),
            running: std::mem::take(&mut hello.running),
            finished: hello.finished.drain(..).map(|result| (result.attempt, result.started_at, result.end)).collect(),
        };
        log::info!("connected to the runner of {node} (pid {}), which has {} running", hello.pid, state.running.len());
        self.runners.connect(node, link, hello);
        let capacity = self.runners.capacity(node, None, &self.settings).expect("it has just connected");
        self.scheduler.connect(node.clone(), capacity, state, self.now);
        self.take_output();
        results.into_iter().for_each(|result| self.runners.forget(node, result, &self.outbox));
    }
}
