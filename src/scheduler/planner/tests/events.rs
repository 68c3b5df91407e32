//! What stories cannot tell: measured use, items, changing budgets and nodes, and the notices.

use std::sync::Arc;

use super::story::span;
use crate::{model::*, scheduler::planner::*};

struct Rig {
    planner: Planner,
    now: Now,
    last: u64,
}

fn capacity(config: &str) -> (Arc<Settings>, Capacity) {
    let settings = Settings::parse("test", format!("peak.utilization = 1.0\n{config}").as_bytes()).unwrap();
    let capacity = settings.capacity(Usage { cpus: Cpus::ONE, memory: Size(10 << 30) });
    (settings.into(), capacity)
}

fn requirements(written: &str) -> Arc<Requirements> {
    let spec = toml::from_str(&format!("command = 'true'\n{}", written.replace(';', "\n"))).unwrap();
    Submission::task("alice".into(), spec, false).unwrap().tasks[0].requirements.clone()
}

impl Rig {
    fn new(config: &str) -> Self {
        let (settings, capacity) = capacity(config);
        let mut planner = Planner::new(settings);
        planner.set_node(Node::local(), capacity, true);
        Self { planner, now: Now::default(), last: 0 }
    }

    fn queue(&mut self, command: u64, written: &str) {
        self.last += 1;
        let requirements = requirements(written);
        let candidate = Candidate {
            id: Id(self.last),
            job: None,
            owner: "alice".into(),
            requirements: requirements.clone(),
            history_key: HistoryKey { name: 0, command, ..HistoryKey::default() },
            path: Duration::ZERO,
            since: self.now.steady,
            delay: Duration::ZERO,
            inherited: None,
            late: false,
            warned: false,
            periodic: false,
        };
        self.planner.enqueue(candidate, self.now);
    }

    fn add(&mut self, command: u64, written: &str) -> Vec<Decision> {
        self.queue(command, written);
        self.pass("0m")
    }

    fn start(&mut self, command: u64, written: &str) -> Placement {
        match &self.add(command, written)[..] {
            [Decision::Start(_, placement)] => placement.clone(),
            other => panic!("it did not start: {other:?}"),
        }
    }

    fn pass(&mut self, after: &str) -> Vec<Decision> {
        self.now = self.now + span(after);
        self.planner.pass(&|_| false, self.now)
    }

    fn finish(&mut self, id: u64, ran: &str, cpus: f64, memory: &str) {
        let (ran, peak_memory) = (span(ran), memory.parse().unwrap());
        let end = End { ran, cpu: ran.scaled(cpus), peak_memory, ..End::bare(self.now.wall, Outcome::Success) };
        self.planner.finish(Id(id), &end, self.now);
    }

    fn cause(&self, id: u64) -> Cause {
        self.planner.explain(Id(id), self.now).unwrap().cause
    }
}

#[test]
fn what_is_learned_stays_within_what_is_free_and_outlives_a_restart() {
    let mut first = Rig::new("cpus = 8");
    first.start(7, "");
    first.finish(1, "1m", 5.9, "20G");

    let mut rig = Rig::new("cpus = 8");
    for change in first.planner.estimates.take_changes() {
        let Change::RunStats(digest, stats) = change else { panic!("nothing is forgotten yet") };
        rig.planner.estimates.restore(digest, stats);
    }
    assert_eq!(rig.start(8, "cpus = 4").cpus, Cpus(4_000));
    let Placement { cpus, memory, .. } = rig.start(7, "");
    assert_eq!((cpus, memory), (Cpus(4_000), Size(8 << 30)));
    let estimate = |owner: &str| {
        rig.planner
            .expect(&owner.into(), &requirements(""), HistoryKey { name: 0, command: 7, ..HistoryKey::default() })
            .run
    };
    assert_eq!((estimate("alice"), estimate("bob")), (Some(Duration::MINUTE), None));
}

#[test]
fn a_flood_of_tiny_tasks_is_neither_stored_nor_displaces_any_history() {
    let mut rig = Rig::new("cpus = 1");
    let mut run = |command, ran| {
        let end = End { ran, ..End::bare(WallTime(0), Outcome::Success) };
        rig.planner.estimates.learn(
            1,
            HistoryKey { name: 0, command, ..HistoryKey::default() },
            &end,
            SteadyTime(command as i64),
        );
        rig.planner.estimates.take_changes().len()
    };
    run(2, Duration::HOUR);
    assert!((3..30_000).map(|command| run(command, Duration::MILLISECOND)).sum::<usize>() < 5);
    let known = |command| {
        rig.planner
            .estimates
            .expect(1, &Requirements::default(), HistoryKey { name: 0, command, ..HistoryKey::default() })
            .run
    };
    assert_eq!([known(2), known(3), known(29_999)], [Some(Duration::HOUR), None, Some(Duration::MILLISECOND)]);
}

#[test]
fn unstated_memory_counts_at_what_it_uses() {
    let mut rig = Rig::new("cpus = 4");
    rig.start(7, "");
    let usage = Usage { cpus: Cpus::ONE, memory: Size(7 << 30) };
    let load = Load { attempts: vec![(AttemptId::new(Id(1), 1), usage)], ..Load::default() };
    rig.planner.observe(&Node::local(), &load, rig.now);
    assert_eq!(rig.add(8, "memory = '2G'"), []);
    assert_eq!(rig.cause(2), Cause::Memory { needed: Size(2 << 30), free: Size::GIB, holders: vec![Id(1)] });
}

#[test]
fn each_task_gets_items_that_no_other_has() {
    let mut rig = Rig::new("cpus = 4\nresources.gpu = ['a', 'b', 'c']");
    assert_eq!(rig.start(7, "needs.gpu = 1").items[0].1, ["a"]);
    assert_eq!(rig.start(7, "needs.gpu = 1").items[0].1, ["b"]);
    rig.finish(1, "1s", 1.0, "1M");
    assert_eq!(rig.start(7, "needs.gpu = 2").items[0].1, ["a", "c"]);
}

#[test]
fn a_task_that_could_never_start_is_told_why() {
    let rig = Rig::new("cpus = 4\nresources.gpu = 1\ntiers.small = { users = ['alice'], max_cpus = 2 }");
    let fault = |written| rig.planner.fits(&"alice".into(), &requirements(written)).unwrap_err() + "\n";
    let asked =
        ["cpus = 8", "cpus = 3", "memory = '9G'", "needs.gpu = 2", "needs.gpus = 1", "node = 'locl'", "labels = 'ssd'"];
    expect_test::expect![[r#"
        needs 8 CPUs, and the budget is 4
        needs 3 CPUs, and the tier of alice has a `max_cpus` of 2
        needs 9G of memory, and the budget is 8G
        needs 2 gpu, and the budget is 1
        needs "gpus", which is not among the configuration's [resources]; did you mean "gpu"?
        asks for the node "locl", which does not exist; did you mean "local"?
        asks for the label "ssd", which no node has
    "#]]
    .assert_eq(&asked.map(fault).concat());
}

#[test]
fn a_budget_that_shrinks_drops_what_no_longer_fits() {
    let mut rig = Rig::new("cpus = 4");
    rig.start(7, "cpus = 4; pausable = false");
    rig.queue(7, "cpus = 3");
    rig.queue(7, "cpus = 'all'");
    rig.planner.set_node(Node::local(), capacity("cpus = 2").1, true);
    assert_eq!(rig.pass("1s"), [Decision::Unfit(Id(2), "needs 3 CPUs, and the budget is 2".into())]);
}

#[test]
fn nothing_starts_on_a_node_that_is_drained_or_away() {
    let mut rig = Rig::new("cpus = 1");
    rig.planner.set_drained(Drained { everywhere: false, nodes: [Node::local()].into() });
    assert_eq!((rig.add(7, ""), rig.cause(1)), (vec![], Cause::Drained));
    rig.planner.set_drained(Drained::default());
    rig.planner.disconnect(&Node::local());
    assert_eq!((rig.pass("1s"), rig.cause(1)), (vec![], Cause::NoRunner));

    let labelled = Capacity { labels: ["ssd".into()].into(), ..capacity("cpus = 1").1 };
    rig.planner.set_node("other".into(), labelled, true);
    rig.planner.withdraw(Id(1));
    assert_eq!(rig.start(7, "labels = 'ssd'").node.as_str(), "other");
}

#[test]
fn owners_are_told_once_of_risk_lateness_and_long_waits() {
    let mut rig = Rig::new("cpus = 1");
    rig.start(7, "estimate = '2h'; pausable = false");
    rig.queue(7, "");
    rig.queue(7, "within = '3m'");
    assert_eq!(rig.pass("1s"), []);
    assert_eq!(rig.planner.take_at_risk(rig.now), [Id(3)]);
    assert_eq!(rig.planner.take_at_risk(rig.now + span("1m")), []);
    assert_eq!(rig.pass("3m"), [Decision::Late(Id(3))]);
    assert_eq!(rig.planner.next_wake(rig.now.steady), Some(SteadyTime(0) + Duration::HOUR));
    assert_eq!(rig.pass("1h"), [Decision::Waited(Id(2))]);
    assert_eq!((rig.pass("1h"), rig.planner.next_wake(rig.now.steady)), (vec![], None));
}

#[test]
fn a_backlog_is_overload_only_once_it_lasts() {
    let mut rig = Rig::new("cpus = 2");
    (0..12).for_each(|_| rig.queue(7, "estimate = '30m'"));
    rig.pass("0m");
    let Backlog { work, overloaded } = rig.planner.backlog(rig.now);
    assert_eq!((work, overloaded), (span("3h"), false));
    rig.pass("20m");
    assert!(rig.planner.backlog(rig.now).overloaded);
}

#[test]
fn tasks_queued_before_any_node_is_known_count_at_their_sizes() {
    let (settings, capacity) = capacity("cpus = 8");
    let mut rig = Rig { planner: Planner::new(settings), now: Now::default(), last: 0 };
    rig.queue(7, "cpus = 4; estimate = '1h'");
    rig.queue(7, "cpus = 'all'; estimate = '1h'");
    rig.planner.set_node(Node::local(), capacity, true);
    assert_eq!(rig.planner.backlog(rig.now).work, span("90m"));
}

#[test]
fn a_paused_task_loses_only_the_slack_that_it_was_really_denied() {
    let mut rig = Rig::new("cpus = 1");
    rig.queue(7, "within = '1h'");
    rig.pass("0m");
    rig.add(8, "within = '1s'");
    let mut sample = |denied: &str| {
        rig.pass("10m");
        let load = Load { denied: vec![(AttemptId::new(Id(1), 1), span(denied))], ..Load::default() };
        rig.planner.observe(&Node::local(), &load, rig.now);
        rig.planner.tolerance_left(Id(1), rig.now).unwrap()
    };
    assert_eq!(["10m", "0m", "4m", "1h"].map(&mut sample), ["50m", "50m", "46m", "36m"].map(span));
    // It is due, and then late, only when the slack that it got back has gone too.
    assert_eq!(rig.pass("36m"), []);
    assert_eq!(rig.pass("1s"), [Decision::Late(Id(1))]);
}

#[test]
fn a_task_that_has_stopped_does_not_start_again_while_another_is_still_stopping() {
    let mut rig = Rig::new("cpus = 4\nresources.gpu = 3");
    (0..3).for_each(|_| _ = rig.start(7, "restartable = true; needs.gpu = 1"));
    assert_eq!(rig.add(8, "within = '1m'; needs.gpu = 2"), [Id(3), Id(2)].map(Decision::Preempt));
    rig.finish(3, "1s", 1.0, "1M");
    assert_eq!(rig.add(7, "restartable = true; needs.gpu = 1"), []);
}

#[test]
fn the_delay_of_a_slowed_task_is_recorded_now_and_then_for_a_restart() {
    let mut rig = Rig::new("cpus = 2");
    rig.start(7, "within = '16h'; cpus = 2");
    rig.add(8, "within = '1s'");
    let sample = |_| {
        rig.pass("50m");
        let load = Load { denied: vec![(AttemptId::new(Id(1), 1), span("25m"))], ..Load::default() };
        rig.planner.observe(&Node::local(), &load, rig.now);
        rig.pass("0m").contains(&Decision::Pace(Id(1)))
    };
    assert_eq!([(); 5].map(sample), [false, false, true, false, true]);
}
