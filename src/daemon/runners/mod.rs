//! Each node's runner as the loop sees it, and what it is to be told once the store allows.

pub mod launch;
pub mod link;
pub mod own_runner;
pub mod shared_blobs;

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashSet;

use self::{
    launch::launch,
    link::{Address, Link, SILENCE},
    shared_blobs::SharedBlobs,
};
use super::event_loop::outbox::Outbox;
use crate::{
    model::{Attempt, AttemptId, Capacity, Id, Node, Offer, Owner, Raw, Settings, Size, SteadyTime, Usage},
    protocol::runner::{Hello, Request},
    store::{self, Blobs, Store},
};

#[derive(Default)]
pub struct Runners {
    nodes: BTreeMap<Node, Runner>,
    /// The large blobs of the attempts that are under way, so that the next start need not read them again.
    blobs: Blobs,
}

pub struct Runner {
    pub address: Address,
    pub session: Option<Session>,
    /// In a cluster: the node's own budgets, in place of those in this daemon's settings.
    offer: Option<Offer>,
    /// From when on it counts as silent, while it has no session.
    silent_from: SteadyTime,
    /// Tasks that were started on it, and that it has not said it has received.
    pub unconfirmed: FxHashSet<Id>,
}

impl Runner {
    /// Whether it hangs, or has been out of reach for too long to be only restarting.
    pub fn is_silent(&self, now: SteadyTime) -> bool {
        self.session.is_none() && self.silent_from <= now
    }
}

/// What lasts as long as one connection. Reconciling with the next makes up for whatever is dropped with it.
pub struct Session {
    pub link: Link,
    /// Without its lists.
    pub hello: Hello,
    /// In order, each with the batch that it rests on.
    commands: VecDeque<(u64, Command)>,
    /// Results to be forgotten, each with the batch that stores it.
    results: VecDeque<(u64, AttemptId)>,
    /// Logs to be removed, each with the batch that removes its task.
    stale_logs: VecDeque<(u64, AttemptId)>,
    shared: SharedBlobs,
    watching_load: bool,
    /// The daemon's socket, as the runner was last told it.
    socket: Option<Raw>,
    /// The node's budget, as the runner was last told it.
    memory_budget: Option<Size>,
}

enum Command {
    Start(Box<Attempt>),
    Other(Request),
}

impl Runners {
    /// Adds a node, or changes where it is and what it offers.
    pub fn set(&mut self, node: Node, address: Address, offer: Option<Offer>, now: SteadyTime) {
        let runner = match self.nodes.remove(&node) {
            Some(old) => Runner { address, offer, ..old },
            None => Runner { address, offer, session: None, silent_from: now + SILENCE, unconfirmed: <_>::default() },
        };
        self.nodes.insert(node, runner);
    }

    pub fn remove(&mut self, node: &Node) {
        self.nodes.remove(node);
    }

    /// By what its runner has said or, while that is not connected, by `allowed`.
    pub fn capacity(&self, node: &Node, allowed: Option<Usage>, settings: &Settings) -> Option<Capacity> {
        let Runner { session, offer, .. } = self.nodes.get(node)?;
        let hello = session.as_ref().map(|session| &session.hello);
        let capacity = offer.clone().unwrap_or(settings.offer()).capacity(hello.map(|h| h.allowed).or(allowed)?);
        Some(Capacity { slots: capacity.slots.min(hello.map_or(u32::MAX, |hello| hello.slots)), ..capacity })
    }

    /// Where to run a user's notify command: on the `preferred` node or, if that is silent, on one that is connected.
    /// A node that knows the user goes before one that does not. There is none while the preferred node is restarting.
    pub fn for_notifying(&self, user: &Owner, preferred: Option<&Node>, now: SteadyTime) -> Option<(&Node, &Link)> {
        let is_stranger = |offer: &Offer| offer.users.as_ref().is_some_and(|users| !users.contains(user));
        let is_awaited = |node, runner: &Runner| Some(node) == preferred && !runner.is_silent(now);
        let able = self.nodes.iter().filter(|(node, runner)| runner.session.is_some() || is_awaited(*node, runner));
        let rank = |(node, runner): &(&Node, &Runner)| {
            (runner.offer.as_ref().is_some_and(is_stranger), Some(*node) != preferred)
        };
        let (node, runner) = able.min_by_key(rank)?;
        Some((node, &runner.session.as_ref()?.link))
    }

    pub fn get(&self, node: &Node) -> Option<&Runner> {
        self.nodes.get(node)
    }

    pub fn sessions(&self) -> impl Iterator<Item = (&Node, &Session)> {
        self.nodes.iter().filter_map(|(node, runner)| Some((node, runner.session.as_ref()?)))
    }

    pub fn silent(&self, now: SteadyTime) -> impl Iterator<Item = (&Node, &Runner)> {
        self.nodes.iter().filter(move |(_, runner)| runner.is_silent(now))
    }

    pub fn connect(&mut self, node: &Node, link: Link, hello: Hello) {
        let (commands, results, stale_logs, shared) = Default::default();
        let runner = self.nodes.get_mut(node).expect("only the runners of known nodes are dialled");
        link.send(Request::WatchLoad(false));
        runner.unconfirmed.clear();
        runner.session = Some(Session {
            link,
            hello,
            commands,
            results,
            stale_logs,
            shared,
            watching_load: false,
            socket: None,
            memory_budget: None,
        });
    }

    pub fn disconnect(&mut self, node: &Node, now: SteadyTime) {
        if let Some(runner) = self.nodes.get_mut(node).filter(|runner| runner.session.is_some()) {
            (runner.session, runner.silent_from) = (None, now + SILENCE);
        }
    }

    /// For a runner that was disconnected because it did not answer: it has had its time already.
    pub fn mark_silent(&mut self, node: &Node) {
        self.nodes.entry(node.clone()).and_modify(|runner| runner.silent_from = SteadyTime::MIN);
    }

    pub fn confirm(&mut self, node: &Node, tasks: &[Id]) {
        if let Some(runner) = self.nodes.get_mut(node) {
            tasks.iter().for_each(|task| _ = runner.unconfirmed.remove(task));
        }
    }

    pub fn start(&mut self, attempt: Box<Attempt>, outbox: &mut Outbox) {
        let node = attempt.placement.node.clone();
        self.nodes.entry(node.clone()).and_modify(|runner| _ = runner.unconfirmed.insert(attempt.id.task));
        self.command(&node, Command::Start(attempt), outbox);
    }

    /// It keeps its place among the starts, so a pause or a cancel stays behind the one that it concerns.
    pub fn signal(&mut self, node: &Node, request: Request, outbox: &mut Outbox) {
        self.command(node, Command::Other(request), outbox);
    }

    fn command(&mut self, node: &Node, command: Command, outbox: &mut Outbox) {
        if let Some(session) = self.session(node) {
            session.commands.push_back((outbox.latest(), command));
            outbox.hurry();
        }
    }

    pub fn forget(&mut self, node: &Node, result: AttemptId, outbox: &Outbox) {
        self.session(node).into_iter().for_each(|session| session.results.push_back((outbox.latest(), result)));
    }

    /// Its attempts may have been on any node.
    pub fn remove_logs(&mut self, last: AttemptId, outbox: &Outbox) {
        let sessions = self.nodes.values_mut().flat_map(|runner| &mut runner.session);
        sessions.for_each(|session| session.stale_logs.push_back((outbox.latest(), last)));
    }

    /// Sends whatever rests on no batch after `durable`.
    pub fn release(&mut self, durable: u64, wants_load: bool, store: &Store, settings: &Settings) -> store::Result<()> {
        let mut has_spare_blobs = false;
        for Runner { session, offer, .. } in self.nodes.values_mut() {
            let Some(Session {
                link,
                hello,
                commands,
                results,
                stale_logs,
                shared,
                watching_load,
                socket,
                memory_budget,
            }) = session
            else {
                continue;
            };
            let (own_socket, resources, memory) = match offer {
                Some(offer) => (&offer.socket, &offer.resources, offer.memory),
                None => (&settings.socket, &settings.resources, settings.memory),
            };
            if socket != own_socket {
                socket.clone_from(own_socket);
                link.send(Request::DaemonSocket(socket.clone()));
            }
            let budget = Offer::memory_budget(memory, hello.allowed);
            if memory_budget.replace(budget) != Some(budget) {
                link.send(Request::MemoryBudget(budget));
            }
            let mut started = Vec::new();
            for command in ready(commands, durable) {
                let request = match command {
                    Command::Start(attempt) => {
                        started.push(attempt.id.task);
                        let task = store.task(attempt.id.task, Some(&mut self.blobs))?;
                        let mut launch = task.map(|task| Box::new(launch(task, &attempt, resources, settings)));
                        launch.iter_mut().for_each(|launch| shared.share(launch));
                        launch.map(Request::Start)
                    }
                    Command::Other(request) => Some(request),
                };
                request.into_iter().for_each(|request| link.send(request));
            }
            let ended = results.iter().take_while(|(batch, _)| *batch <= durable).map(|(_, attempt)| *attempt);
            let unused = shared.release(ended);
            has_spare_blobs |= !(started.is_empty() && unused.is_empty());
            if !unused.is_empty() {
                link.send(Request::Unshare(unused));
            }
            if !started.is_empty() {
                link.send(Request::Ping(started));
            }
            for (queue, request) in [(results, Request::Forget as fn(_) -> _), (stale_logs, Request::RemoveLogs)] {
                let attempts = Vec::from_iter(ready(queue, durable));
                if !attempts.is_empty() {
                    link.send(request(attempts));
                }
            }
            if std::mem::replace(watching_load, wants_load) != wants_load {
                link.send(Request::WatchLoad(wants_load));
            }
        }
        if has_spare_blobs {
            let sessions = || self.nodes.values().flat_map(|runner| &runner.session);
            self.blobs.retain(|digest, _| sessions().any(|session| session.shared.contains(digest)));
        }
        Ok(())
    }

    fn session(&mut self, node: &Node) -> Option<&mut Session> {
        self.nodes.get_mut(node)?.session.as_mut()
    }
}

fn ready<T>(queue: &mut VecDeque<(u64, T)>, durable: u64) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || queue.pop_front_if(|(batch, _)| *batch <= durable).map(|(_, item)| item))
}
