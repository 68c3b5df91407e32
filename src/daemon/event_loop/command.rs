//! Every input of the loop, and what it does.

use std::sync::Arc;

use super::{
    Core, Pending,
    committer::Committed,
    edits::{self, Edit, Edited},
    mailbox::Reply,
    outbox::Effect,
    view::CoreView,
};
use crate::{
    daemon::runners::link::{Address, Link},
    model::{
        Caller, Code, Id, Node, Offer, Operation, Owner, Pipes, Refusal, Schedule, Selection, Settings, Submission,
        Task, Usage,
    },
    protocol::runner::Report,
    scheduler::{Accepted, TaskStatus, Wait, WaitId},
};

/// A `Reply` is sent once all that the loop has decided by then is durable.
#[cfg_attr(not(feature = "cluster"), expect(dead_code))]
pub enum Command {
    // From clients.
    Submit {
        submission: Box<Submission>,
        reply: Reply<Submitted>,
    },
    /// Cancel, retry, hold, release or remove. The reply counts the tasks that it applied to.
    Operate {
        caller: Caller,
        operation: Operation,
        selection: Selection,
        reply: Reply<u64>,
    },
    /// `states_after` is as in `Scheduler::edit`.
    Edit {
        edits: Vec<Edit>,
        states_after: bool,
        reply: Reply<Edited>,
    },
    /// The reply says whether the schedule is new.
    PutSchedule {
        schedule: Box<Schedule>,
        reply: Reply<bool>,
    },
    /// Each schedule comes with whether it is paused. The reply counts those whose names were not taken.
    ImportSchedules {
        schedules: Vec<(Schedule, bool)>,
        reply: Reply<u64>,
    },
    PauseSchedule {
        owner: Owner,
        name: String,
        paused: bool,
        reply: Reply<()>,
    },
    RunSchedule {
        owner: Owner,
        name: String,
        parent: Option<Id>,
        reply: Reply<Submitted>,
    },
    RemoveSchedule {
        owner: Owner,
        name: String,
        reply: Reply<()>,
    },
    /// Without a node, it applies everywhere.
    Drain {
        node: Option<Node>,
        drained: bool,
        reply: Reply<()>,
    },
    /// A task waits for others. The wait is refused if it could never end.
    BeginWait {
        id: WaitId,
        owner: Owner,
        wait: Wait,
        reply: Reply<()>,
    },
    EndWait(WaitId),
    /// An attached task's place in a pipeline.
    SetPipes {
        caller: Caller,
        id: Id,
        pipes: Pipes,
        reply: Reply<()>,
    },
    /// A question, which changes nothing.
    Query(Box<Query>),

    // From the links to runners.
    Report {
        node: Node,
        link: Link,
        report: Report,
    },
    /// `is_silent` says that the runner did not answer, and so has had its time to come back already.
    RunnerLeft {
        node: Node,
        is_silent: bool,
    },

    // From the thread that writes the store.
    Committed(Committed),

    // From the process and, in a cluster, from the roster.
    Configure(Arc<Settings>),
    /// Adds a node, or changes it. `allowed` is what its runner said when it was last connected.
    SetNode {
        node: Node,
        address: Address,
        offer: Option<Box<Offer>>,
        allowed: Option<Usage>,
    },
    NodeSilent(Node),
    RemoveNode {
        node: Node,
        reply: Option<Reply<()>>,
    },
    /// From now on nothing is decided.
    Stop {
        reply: Reply<()>,
    },
}

/// The effect, if there is one, waits until all that the query saw is durable.
type Query = dyn FnOnce(&mut CoreView) -> Option<Effect> + Send;

pub struct Submitted {
    pub accepted: Accepted,
    /// A single new task, as it went to the store. Reading it back would wait for the writer.
    pub task: Option<Box<(Task, TaskStatus)>>,
}

impl Core {
    pub fn handle(&mut self, command: Command) {
        let now = self.now;
        match command {
            Command::Submit { submission, reply } => {
                let ticket = self.ticket(Pending::Submission(reply));
                self.scheduler.submit(ticket, *submission, now);
                self.take_output();
            }
            Command::Operate { caller, operation, selection, reply } => {
                let ticket = self.ticket(Pending::Operation(reply));
                self.scheduler.operate(ticket, &caller, operation, &selection, now);
                self.take_output();
            }
            Command::Edit { edits, states_after, reply } => {
                let edited = edits::apply(edits, states_after, &mut self.scheduler, now);
                self.answer(reply, Ok(edited));
            }
            Command::PutSchedule { schedule, reply } => {
                let created = self.scheduler.put_schedule(*schedule, now);
                self.answer(reply, created);
            }
            Command::ImportSchedules { schedules, reply } => {
                let added = self.import_schedules(schedules);
                self.answer(reply, added);
            }
            Command::PauseSchedule { owner, name, paused, reply } => {
                let result = self.scheduler.pause_schedule(&owner, &name, paused, now);
                self.answer(reply, result);
            }
            Command::RunSchedule { owner, name, parent, reply } => {
                let ticket = self.ticket(Pending::Submission(reply));
                self.scheduler.run_schedule(ticket, &owner, &name, parent, now);
                self.take_output();
            }
            Command::RemoveSchedule { owner, name, reply } => {
                let result = self.scheduler.remove_schedule(&owner, &name);
                self.answer(reply, result);
            }
            Command::Drain { node: Some(node), reply, .. } if self.runners.get(&node).is_none() => {
                let unknown = Refusal::new(Code::NotFound, format!("there is no node {:?}", node.as_str()));
                self.answer(reply, Err(unknown));
            }
            Command::Drain { node, drained, reply } => {
                self.scheduler.drain(node, drained);
                self.answer(reply, Ok(()));
            }
            Command::BeginWait { id, owner, wait, reply } => {
                let result = self.scheduler.begin_wait(id, &owner, wait);
                self.answer(reply, result);
            }
            Command::EndWait(id) => self.scheduler.end_wait(id),
            Command::SetPipes { caller, id, pipes, reply } => {
                let result = self.scheduler.set_pipes(&caller, id, pipes, now);
                self.answer(reply, result);
            }
            Command::Query(query) => {
                if let Some(effect) = query(&mut self.view()) {
                    self.when_durable(effect);
                }
            }
            Command::Report { node, link, report } => self.take_report(&node, link, report),
            Command::RunnerLeft { node, is_silent } => {
                self.runners.disconnect(&node, now.steady);
                self.scheduler.disconnect(&node);
                self.events.notifier.interrupted(&node, now.steady);
                if is_silent {
                    self.runners.mark_silent(&node);
                }
            }
            Command::Committed(Ok((batch, seconds))) => {
                self.outbox.committed(batch);
                self.metrics.commit(seconds);
            }
            Command::Committed(Err(error)) => self.failure = Some(error),
            Command::Configure(settings) => {
                self.scheduler.configure(settings.clone());
                self.settings = settings;
                for node in Vec::from_iter(self.runners.sessions().map(|(node, _)| node.clone())) {
                    self.update_capacity(node, None);
                }
            }
            Command::SetNode { node, address, offer, allowed } => {
                self.runners.set(node.clone(), address, offer.map(|offer| *offer), now.steady);
                self.update_capacity(node, allowed);
            }
            Command::NodeSilent(node) => self.scheduler.went_silent(&node, now),
            Command::RemoveNode { node, reply } => {
                self.runners.remove(&node);
                self.scheduler.remove_node(&node, now);
                reply.into_iter().for_each(|reply| self.answer(reply, Ok(())));
            }
            Command::Stop { reply } => {
                self.stopping = true;
                self.answer(reply, Ok(()));
            }
        }
    }

    fn import_schedules(&mut self, schedules: Vec<(Schedule, bool)>) -> Result<u64, Refusal> {
        let mut added = 0;
        for (schedule, paused) in schedules {
            let (owner, name) = (schedule.submission.owner.clone(), schedule.name.clone());
            if !self.queries().has_schedule(&owner, &name) {
                let named = |refusal: Refusal| Refusal::new(refusal.code, format!("in schedule {name:?}, {refusal}"));
                self.scheduler.put_schedule(schedule, self.now).map_err(named)?;
                self.scheduler.pause_schedule(&owner, &name, paused, self.now)?;
                added += 1;
            }
        }
        Ok(added)
    }

    fn update_capacity(&mut self, node: Node, allowed: Option<Usage>) {
        if let Some(capacity) = self.runners.capacity(&node, allowed, &self.settings) {
            self.scheduler.set_capacity(node, capacity);
        }
    }
}
