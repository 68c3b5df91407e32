//! From events to runs of notify commands: at least once each, and few however many events there are.
//!
//! Like the scheduler it does no I/O. All that it keeps across a crash is `done`, after which it reads again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    daemon::events,
    model::{Duration, Node, Owner, Raw, SteadyTime, Topic},
    protocol::{api::Message, runner::Notification},
    store::Logged,
};

/// The first event of a kind waits this long for others.
const GATHER: Duration = Duration(250_000);
/// The pause after each message is longer than the last, until the events stop for a minute.
const PAUSES: [u64; 6] = [2, 10, 30, 120, 300, 900];
const QUIET: Duration = Duration::MINUTE;
/// The seconds before each further try of a command that failed.
const RETRIES: [u64; 4] = [1, 10, 60, 300];
const TIME_LIMIT: Duration = Duration::MINUTE;
const RUNNING_PER_USER: usize = 4;
const TASKS_LISTED: usize = 100;

pub struct Notifier {
    /// The last event that it has been given.
    pub read: u64,
    channels: BTreeMap<Arc<Audience>, Channel>,
    users: BTreeMap<Owner, Turns>,
    /// Each with the node that runs it.
    running: BTreeMap<u64, (Node, Arc<Audience>)>,
    /// The first event of each message that has not been delivered, and where it is going.
    open: BTreeSet<(u64, Arc<Audience>)>,
    last_number: u64,
}

/// Events that agree in all this share their messages.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Audience {
    user: Owner,
    command: String,
    /// Where the command should run.
    node: Option<Node>,
    owner: Owner,
    topic: Topic,
}

#[derive(Default)]
struct Channel {
    gathering: Option<Message>,
    /// With how often it has failed.
    sending: Option<(Message, usize)>,
    sent: usize,
    /// While there is nothing to say: when the channel is forgotten.
    closes: Option<SteadyTime>,
}

#[derive(Default)]
struct Turns {
    due: BTreeSet<(SteadyTime, Arc<Audience>)>,
    running: usize,
}

impl Notifier {
    pub fn resume(done: u64, now: SteadyTime) -> Self {
        let (channels, users, running, open) = Default::default();
        // The runner may yet report on a command of an earlier daemon, which must not pass for one of ours.
        Self { read: done, channels, users, running, open, last_number: now.0.unsigned_abs() }
    }

    /// `configured` is the command that gets every event, with the user that it runs as and its node.
    pub fn add(
        &mut self,
        number: u64,
        mut logged: Logged,
        configured: Option<(&Owner, &str, Option<&Node>)>,
        now: SteadyTime,
    ) {
        self.read = number;
        let (owner, topic) = (logged.notice.owner.clone(), logged.notice.topic);
        let own = logged.notify.take().map(|command| ((owner.clone(), command), logged.notify_node.take()));
        let configured = configured.map(|(user, command, node)| ((user.clone(), command.to_owned()), node.cloned()));
        let event = events::event(number, logged);
        for ((user, command), node) in
            BTreeMap::from_iter(configured.into_iter().chain(own).filter(|_| topic.needs_attention()))
        {
            let audience = Arc::new(Audience { user, command, node, owner: owner.clone(), topic });
            let due = &mut self.users.entry(audience.user.clone()).or_default().due;
            let channel = self
                .channels
                .entry(audience.clone())
                .or_insert_with(|| Channel { closes: Some(now), ..Channel::default() });
            if let Some(closes) = channel.closes.take() {
                due.remove(&(closes, audience.clone()));
                due.insert((now + GATHER, audience.clone()));
            }
            let message = channel.gathering.get_or_insert_with(|| {
                self.open.insert((number, audience));
                Message { event: event.clone(), count: 0, tasks: Vec::new() }
            });
            message.count += 1;
            message.tasks.extend(event.task.filter(|_| message.tasks.len() < TASKS_LISTED));
        }
    }

    /// Every event up to this one has been delivered, or given up on.
    pub fn done(&self) -> u64 {
        self.open.first().map_or(self.read, |(first, _)| first - 1)
    }

    pub fn next_wake(&self) -> Option<SteadyTime> {
        let free = self.users.values().filter(|turns| turns.running < RUNNING_PER_USER);
        free.filter_map(|turns| turns.due.first()).map(|(time, _)| *time).min()
    }

    /// Hands each command that is due to `run`, with the node that it should run on. `run` returns the node that took
    /// it, which must answer by `finished` or `interrupted`. A command that no node takes is offered again soon.
    pub fn run_due(&mut self, now: SteadyTime, mut run: impl FnMut(Notification, Option<&Node>) -> Option<Node>) {
        for turns in self.users.values_mut() {
            while turns.running < RUNNING_PER_USER && turns.due.first().is_some_and(|(time, _)| *time <= now) {
                let Some((_, audience)) = turns.due.pop_first() else { break };
                let Some(channel) = self.channels.get_mut(&audience) else { continue };
                channel.sending = channel.sending.take().or_else(|| Some((channel.gathering.take()?, 0)));
                match (&channel.sending, channel.closes) {
                    (Some((message, _)), _) => {
                        self.last_number += 1;
                        match run(notification(self.last_number, &audience, message.clone()), audience.node.as_ref()) {
                            Some(node) => {
                                turns.running += 1;
                                self.running.insert(self.last_number, (node, audience));
                            }
                            None => _ = turns.due.insert((now + GATHER, audience)),
                        }
                    }
                    (None, None) => _ = turns.due.insert((*channel.closes.insert(now + QUIET), audience)),
                    (None, Some(_)) => _ = self.channels.remove(&audience),
                }
            }
        }
    }

    /// Returns a complaint if the message has now been given up on.
    pub fn finished(&mut self, number: u64, result: Result<(), String>, now: SteadyTime) -> Option<String> {
        let (_, audience) = self.running.remove(&number)?;
        let (channel, turns) = (self.channels.get_mut(&audience)?, self.users.get_mut(&audience.user)?);
        let (message, failures) = channel.sending.take()?;
        turns.running -= 1;
        if let (Err(_), Some(pause)) = (&result, RETRIES.get(failures)) {
            channel.sending = Some((message, failures + 1));
            turns.due.insert((now + Duration::seconds(*pause), audience));
            return None;
        }
        turns.due.insert((now + Duration::seconds(PAUSES[channel.sent.min(PAUSES.len() - 1)]), audience.clone()));
        channel.sent += 1;
        let (first, user) = (message.event.number, audience.user.clone());
        self.open.remove(&(first, audience));
        result.err().map(|_| format!("gave up on telling {user} of event {first}"))
    }

    /// A node's runner went away: its commands are run again, and that does not count as a failure.
    pub fn interrupted(&mut self, node: &Node, now: SteadyTime) {
        for (_, (_, audience)) in self.running.extract_if(.., |_, (running_on, _)| running_on == node) {
            let turns = self.users.entry(audience.user.clone()).or_default();
            turns.running -= 1;
            turns.due.insert((now, audience));
        }
    }
}

/// Whatever users wrote reaches the command as variables and input, and never as part of it.
fn notification(number: u64, audience: &Audience, mut message: Message) -> Notification {
    let Message { event, count, .. } = &mut message;
    if *count > 1 {
        event.summary += &format!(" (and {} more like it)", *count - 1);
    }
    let variables = [
        ("DULY_SUMMARY", Some(event.summary.clone())),
        ("DULY_TOPIC", Some(event.topic.to_string())),
        ("DULY_OWNER", Some(event.owner.to_string())),
        ("DULY_COUNT", Some(count.to_string())),
        ("DULY_EVENT", Some(event.number.to_string())),
        ("DULY_EVENT_TASK", event.task.map(|id| id.to_string())),
    ];
    let env = variables.into_iter().filter_map(|(name, value)| Some((name.into(), Raw(value?.into())))).collect();
    let stdin = Raw((serde_json::to_string(&message).expect("messages serialise") + "\n").into());
    let Audience { user, command, .. } = audience;
    Notification { number, user: user.clone(), command: command.clone(), env, stdin, time_limit: TIME_LIMIT }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Id, Notice, WallTime};

    fn fail(notifier: &mut Notifier, owner: &str, command: &str, now: SteadyTime) {
        let (number, detail) = (notifier.read + 1, "failed".into());
        let task = Some(Id(number));
        let notice = Notice {
            at: WallTime(0),
            owner: owner.into(),
            topic: Topic::Failed,
            task,
            job: None,
            schedule: None,
            detail,
        };
        notifier.add(
            number,
            Logged { notice, label: None, notify: Some(command.into()), notify_node: None, steady: None },
            None,
            now,
        );
    }

    fn take_due(notifier: &mut Notifier, now: SteadyTime) -> Vec<Notification> {
        let mut due = Vec::new();
        notifier.run_due(now, |notification, _| {
            due.push(notification);
            Some(Node::local())
        });
        due
    }

    /// Runs until `end`, and gives the second at which each command ran with the number of its events.
    fn run(notifier: &mut Notifier, end: SteadyTime, result: Result<(), String>) -> Vec<(i64, u64)> {
        let mut runs = Vec::new();
        while let Some(now) = notifier.next_wake().filter(|now| *now <= end) {
            for notification in take_due(notifier, now) {
                runs.push((now.0 / 1_000_000, serde_json::from_slice::<Message>(&notification.stdin.0).unwrap().count));
                notifier.finished(notification.number, result.clone(), now);
            }
        }
        runs
    }

    #[test]
    fn ten_thousand_failures_in_ten_minutes_make_seven_messages() {
        let mut notifier = Notifier::resume(0, SteadyTime(0));
        let mut runs = Vec::new();
        for now in (0..10_000).map(|index| SteadyTime(index * 60_000)) {
            runs.extend(run(&mut notifier, now, Ok(())));
            fail(&mut notifier, "ann", "tell", now);
        }
        runs.extend(run(&mut notifier, SteadyTime::MAX, Ok(())));
        assert_eq!(Vec::from_iter(runs.iter().map(|run| run.0)), [0, 2, 12, 42, 162, 462, 1362]);
        assert_eq!((runs.iter().map(|run| run.1).sum::<u64>(), notifier.done()), (10_000, 10_000));
        assert!(notifier.channels.is_empty());
    }

    #[test]
    fn a_command_that_fails_is_tried_five_times_and_only_then_is_its_event_done() {
        let mut notifier = Notifier::resume(0, SteadyTime(0));
        fail(&mut notifier, "ann", "broken", SteadyTime(0));
        assert_eq!(
            run(&mut notifier, SteadyTime(0) + Duration::seconds(100), Err("no".into())),
            [(0, 1), (1, 1), (11, 1), (71, 1)]
        );
        assert_eq!(notifier.done(), 0);
        assert_eq!(run(&mut notifier, SteadyTime::MAX, Err("no".into())), [(371, 1)]);
        assert_eq!(notifier.done(), 1);
    }

    #[test]
    fn one_users_hanging_commands_do_not_hold_up_anothers() {
        let mut notifier = Notifier::resume(0, SteadyTime(0));
        (0..100).for_each(|index| fail(&mut notifier, "ann", &format!("hang {index}"), SteadyTime(0)));
        fail(&mut notifier, "bob", "tell", SteadyTime(0));
        let users = |due: Vec<Notification>| Vec::from_iter(due.iter().map(|run| run.user.to_string()));
        assert_eq!(users(take_due(&mut notifier, SteadyTime(0) + GATHER)), ["ann", "ann", "ann", "ann", "bob"]);
        assert_eq!(notifier.next_wake(), None);
        notifier.interrupted(&"another".into(), SteadyTime(0) + GATHER);
        assert_eq!(notifier.next_wake(), None);
        notifier.interrupted(&Node::local(), SteadyTime(0) + GATHER);
        assert_eq!(take_due(&mut notifier, SteadyTime(0) + GATHER).len(), 5);
    }
}
