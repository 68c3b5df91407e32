//! Each node's runner as the loop sees it, and what it is to be told once the store allows.

use std::collections::{BTreeMap, VecDeque};

use super::{
    ahead::Ahead,
    launch::launch,
    link::{Address, Link},
    outbox::Outbox,
};
use crate::{
    model::{Attempt, AttemptId, Capacity, Change, Clearance, Id, Node, Offer, Owner, Settings, Span, Time, Usage},
    protocol::runner::{Hello, Request},
    scheduler::Scheduler,
    store::{self, Blobs, Entry, Store},
};

/// The most attempts recorded ahead on a node, and so the most that a power cut reports lost without having run.
const CLEARED: usize = 16;
/// With no commit for this long, tasks no longer take only milliseconds, and the clearance is withdrawn.
const LAPSE: Span = Span(100_000);

#[derive(Default)]
pub struct Runners {
    nodes: BTreeMap<Node, Runner>,
    /// When the clearances lapse, if there are any.
    lapse: Option<Time>,
}

pub struct Runner {
    pub address: Address,
    pub session: Option<Session>,
    /// In a cluster: the node's own budgets, in place of those in this daemon's settings.
    offer: Option<Offer>,
    ahead: Ahead,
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
    started_ahead: usize,
    watching_load: bool,
}

enum Command {
    Start(Box<Attempt>),
    Other(Request),
}

impl Runners {
    /// Adds a node, or changes where it is and what it offers.
    pub fn set(&mut self, node: Node, address: Address, offer: Option<Offer>) {
        let (session, ahead) = self.nodes.remove(&node).map(|old| (old.session, old.ahead)).unwrap_or_default();
        self.nodes.insert(node, Runner { address, session, offer, ahead });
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

    /// A runner that is connected and, if any such does, knows this user.
    pub fn link_for(&self, user: &Owner) -> Option<&Link> {
        let is_stranger = |offer: &Offer| offer.users.as_ref().is_some_and(|users| !users.contains(user));
        let connected = self.nodes.values().filter(|runner| runner.session.is_some());
        let runner = connected.min_by_key(|runner| runner.offer.as_ref().is_some_and(is_stranger))?;
        runner.session.as_ref().map(|session| &session.link)
    }

    pub fn get(&self, node: &Node) -> Option<&Runner> {
        self.nodes.get(node)
    }

    pub fn sessions(&self) -> impl Iterator<Item = (&Node, &Session)> {
        self.nodes.iter().filter_map(|(node, runner)| Some((node, runner.session.as_ref()?)))
    }

    pub fn connect(&mut self, node: &Node, link: Link, hello: Hello) {
        let (commands, results, stale_logs) = Default::default();
        let runner = self.nodes.get_mut(node).expect("only the runners of known nodes are dialled");
        link.send(Request::WatchLoad(false));
        runner.session =
            Some(Session { link, hello, commands, results, stale_logs, started_ahead: 0, watching_load: false });
    }

    pub fn disconnect(&mut self, node: &Node) {
        self.nodes.entry(node.clone()).and_modify(|runner| runner.session = None);
    }

    pub fn start(&mut self, attempt: Box<Attempt>, outbox: &mut Outbox) {
        let Some(Runner { session: Some(session), ahead, .. }) = self.nodes.get_mut(&attempt.placement.node) else {
            return;
        };
        let covered = ahead.covers(attempt.id, attempt.incarnation, outbox.durable());
        session.started_ahead += usize::from(covered);
        if !covered || session.started_ahead >= CLEARED / 2 {
            outbox.hurry();
        }
        session.commands.push_back((if covered { 0 } else { outbox.latest() }, Command::Start(attempt)));
    }

    /// It keeps its place among the starts, so a pause or a cancel stays behind the one that it concerns.
    pub fn signal(&mut self, node: &Node, request: Request, outbox: &mut Outbox) {
        if let Some(session) = self.session(node) {
            session.commands.push_back((outbox.latest(), Command::Other(request)));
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

    pub fn edited(&mut self, task: Id) {
        self.nodes.values_mut().for_each(|runner| runner.ahead.edited(task));
    }

    pub fn lapse(&self) -> Option<Time> {
        self.lapse
    }

    /// Adds the clearances to a batch that is about to be sent. Without a scheduler, they are withdrawn.
    pub fn record_ahead(&mut self, scheduler: Option<&Scheduler>, outbox: &mut Outbox, now: Time) {
        self.lapse = None;
        // In a cluster a task cleared on a node that then fell silent could start nowhere until it was back.
        for (node, Runner { ahead, session, .. }) in self.nodes.iter_mut().filter(|(_, runner)| runner.offer.is_none())
        {
            let next = scheduler.and_then(|scheduler| scheduler.clearance(node, CLEARED));
            let next = next.filter(|clearance| !clearance.attempts.is_empty());
            self.lapse = self.lapse.or(next.as_ref().map(|_| now + LAPSE));
            let withdrawn = || ahead.latest().map(|last| Clearance { attempts: Vec::new(), ..last.clone() });
            if let Some(clearance) = next.or_else(withdrawn) {
                outbox.store(Entry::Change(Change::Clearance(clearance.clone())), now);
                ahead.record(outbox.latest(), clearance);
            }
            session.iter_mut().for_each(|session| session.started_ahead = 0);
        }
    }

    /// Sends whatever rests on no batch after `durable`.
    pub fn release(&mut self, durable: u64, wants_load: bool, store: &Store, settings: &Settings) -> store::Result<()> {
        let mut blobs = Blobs::new();
        for Runner { session, ahead, .. } in self.nodes.values_mut() {
            ahead.committed(durable);
            let Some(Session { link, commands, results, stale_logs, watching_load, .. }) = session else { continue };
            for command in ready(commands, durable) {
                let request = match command {
                    Command::Start(attempt) => (store.task(attempt.id.task, Some(&mut blobs))?)
                        .map(|task| Request::Start(launch(task, &attempt, settings).into())),
                    Command::Other(request) => Some(request),
                };
                request.into_iter().for_each(|request| link.send(request));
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
        Ok(())
    }

    fn session(&mut self, node: &Node) -> Option<&mut Session> {
        self.nodes.get_mut(node)?.session.as_mut()
    }
}

fn ready<T>(queue: &mut VecDeque<(u64, T)>, durable: u64) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || queue.pop_front_if(|(batch, _)| *batch <= durable).map(|(_, item)| item))
}
