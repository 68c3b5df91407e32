//! Carrying out what the scheduler has decided. Whatever leaves the daemon waits in the outbox for its commit.

use super::{Core, Pending, command::Submitted};
use crate::{
    model::{AttemptId, Change},
    protocol::runner::{Request, Sweep},
    scheduler::{Accepted, Action},
    store::{self, Update},
};

impl Core {
    /// Takes what the scheduler has decided.
    pub(super) fn take_output(&mut self) {
        let output = self.scheduler.take_output();
        for change in output.changes {
            if let Change::Edit(task) = &change {
                self.watchers.wake(task.header.id);
            }
            if let Change::Dependencies(id, _) = &change {
                self.watchers.wake(*id);
            }
            self.outbox.store(Update::Change(change), self.now.steady);
        }
        output.actions.into_iter().for_each(|action| self.carry_out(action));
    }

    fn carry_out(&mut self, action: Action) {
        let Self { runners, outbox, watchers, .. } = self;
        match action {
            Action::Submitted(ticket, accepted) => {
                if let Some(Pending::Submission(reply)) = self.tickets.remove(&ticket) {
                    self.answer(reply, accepted.map(|accepted| self.submitted(accepted)));
                }
            }
            Action::Applied(ticket, applied) => {
                if let Some(Pending::Operation(reply)) = self.tickets.remove(&ticket) {
                    self.answer(reply, applied);
                }
            }
            Action::Start(attempt) => {
                watchers.wake(attempt.id.task);
                runners.start(attempt, outbox);
            }
            Action::Throttle(node, attempt, throttle) => {
                runners.signal(&node, Request::Throttle(attempt, throttle), outbox)
            }
            Action::Cancel(node, attempt) => runners.signal(&node, Request::Cancel(attempt), outbox),
            Action::RemoveLogs(last) => {
                if let Err(error) = self.remove_logs(last) {
                    self.failure = Some(error);
                }
            }
            Action::SweepLogs(node, gone) => {
                let sweep = Sweep { gone, store_created: self.clock.store_created(), keep: self.settings.keep };
                runners.signal(&node, Request::SweepLogs(sweep), outbox);
            }
            Action::Ended(id) => watchers.wake(id),
            Action::Notify(notice) => self.events.add(notice, outbox, self.now.steady),
            Action::Count(metric) => self.metrics.count(metric),
        }
    }

    fn submitted(&self, accepted: Accepted) -> Submitted {
        let is_new_task = accepted.created && accepted.size.is_none();
        let task = is_new_task.then(|| self.outbox.gathered_task(accepted.id).cloned()).flatten();
        Submitted { accepted, task: task.zip(self.queries().task(accepted.id)).map(Box::new) }
    }

    /// Removes the logs of a task's attempts up to `last`. It finds their names in the attempts' records, which the
    /// store still has.
    fn remove_logs(&mut self, last: AttemptId) -> store::Result<()> {
        for attempt in self.store.history(last.task, None)?.into_iter().flat_map(|history| history.attempts) {
            // A log that may be another task's is left to a sweep.
            if attempt.id.number <= last.number && attempt.may_have_log() && attempt.log_written().is_none() {
                self.runners.remove_logs(attempt.log(), &self.outbox);
            }
        }
        Ok(())
    }
}
