use super::*;
use crate::model::WallTime;

const OWNER: u64 = 7;
const GIB: Size = Size::GIB;

fn task(command: u64, program: u32, job: u32) -> HistoryKey {
    HistoryKey { name: 0, command, program, job }
}

fn end(outcome: Outcome, ran: Duration, peak_memory: Size) -> End {
    End { ran, peak_memory, ..End::bare(WallTime(0), outcome) }
}

impl Estimates {
    fn succeed(&mut self, task: HistoryKey, ran: Duration, memory: Size) {
        self.learn(OWNER, task, &end(Outcome::Success, ran, memory), SteadyTime(task.command as i64));
    }

    fn memory(&self, task: HistoryKey) -> (Size, bool) {
        let expected = self.expect(OWNER, &Requirements::default(), task);
        (expected.memory, expected.memory_is_guess)
    }
}

#[test]
fn memory_comes_from_the_command_then_the_program_then_the_job() {
    let mut estimates = Estimates::default();
    estimates.succeed(task(2, 1, 0), Duration::MINUTE, GIB);
    estimates.succeed(task(3, 1, 0), Duration::MINUTE, GIB.scaled(2.0));
    estimates.succeed(task(4, 2, 9), Duration::MINUTE, GIB.scaled(3.0));
    assert_eq!(estimates.memory(task(2, 1, 9)), (GIB, false));
    assert_eq!(estimates.memory(task(5, 1, 9)), (GIB.scaled(2.0), true));
    assert_eq!(estimates.memory(task(5, 3, 9)), (GIB.scaled(3.0), true));
    assert_eq!(estimates.memory(task(5, 3, 0)), (Size::ZERO, false));
    assert_eq!(estimates.expect(OWNER + 1, &Requirements::default(), task(5, 1, 0)).memory, Size::ZERO);

    let stating = Requirements { memory: Some(GIB), ..Requirements::default() };
    assert!(!estimates.expect(OWNER, &stating, task(5, 1, 9)).memory_is_guess);
}

#[test]
fn what_a_running_or_cancelled_task_uses_is_expected_of_its_siblings() {
    let mut estimates = Estimates::default();
    estimates.observe(OWNER, task(2, 1, 9), GIB);
    estimates.observe(OWNER, task(3, 1, 9), GIB.scaled(0.1));
    assert_eq!([task(3, 1, 0), task(4, 2, 9)].map(|task| estimates.memory(task)), [(GIB, true); 2]);
    assert!(estimates.take_changes().is_empty());

    estimates.learn(OWNER, task(5, 3, 0), &end(Outcome::Cancelled, Duration::SECOND, GIB), SteadyTime(0));
    assert_eq!(estimates.memory(task(6, 3, 0)), (GIB, true));
}

#[test]
fn a_programs_history_survives_a_restart_and_gives_the_rough_run_time() {
    let (mut before, mut after) = (Estimates::default(), Estimates::default());
    before.succeed(task(2, 1, 0), Duration::HOUR, GIB);
    (3..5).for_each(|command| before.succeed(task(command, 2, 0), Duration::MINUTE, Size::ZERO));
    for change in before.take_changes() {
        let Change::RunStats(digest, stats) = change else { panic!("nothing is forgotten yet") };
        after.restore(digest, stats);
    }
    let [same, other] = [1, 3].map(|program| after.expect(OWNER, &Requirements::default(), task(9, program, 0)));
    assert_eq!((same.run, same.rough_run, same.memory), (None, Some(Duration::HOUR), GIB));
    assert_eq!(other.rough_run, Some(Duration::MINUTE));
}

#[test]
fn very_short_runs_survive_a_restart_if_they_are_named_or_repeated() {
    let (mut before, mut after) = (Estimates::default(), Estimates::default());
    let (named, repeated, ran) = (HistoryKey { name: 5, ..task(2, 0, 0) }, task(3, 0, 0), Duration(20_000));
    [named, repeated, repeated].into_iter().for_each(|task| before.succeed(task, ran, Size::ZERO));
    for change in before.take_changes() {
        let Change::RunStats(digest, stats) = change else { panic!("nothing is forgotten yet") };
        after.restore(digest, stats);
    }
    assert_eq!([named, repeated].map(|task| after.expect(OWNER, &Requirements::default(), task).run), [Some(ran); 2]);

    after.succeed(task(4, 0, 0), Duration::HOUR, GIB);
    (10..100_000).for_each(|name| after.succeed(HistoryKey { name, ..task(name + 100_000, 0, 0) }, ran, Size::ZERO));
    assert!(after.take_changes().len() < MAX_ENTRIES + 10);
    assert_eq!(after.memory(task(4, 0, 0)).0, GIB);
}

#[test]
fn many_jobs_cost_no_writes_and_displace_no_history() {
    let mut estimates = Estimates::default();
    estimates.succeed(task(2, 1, 0), Duration::HOUR, GIB);
    (1..4).for_each(|job| estimates.succeed(task(3, 2, job), Duration::MINUTE, GIB));
    estimates.take_changes();
    for job in 4..100_000 {
        estimates.succeed(task(3, 2, job), Duration::MINUTE, GIB);
        estimates.observe(OWNER, task(4, 0, 1), GIB);
    }
    assert!(estimates.take_changes().is_empty());
    assert_eq!(estimates.memory(task(2, 1, 0)), (GIB, false));
    assert_eq!([1, 2].map(|job| estimates.memory(task(5, 0, job)).0), [GIB, Size::ZERO]);
}

#[test]
fn one_owners_many_commands_displace_only_their_own_oldest() {
    let mut estimates = Estimates::default();
    let end = end(Outcome::Success, Duration::MINUTE, Size::ZERO);
    let runs = [(7, 2)].into_iter().chain((2..2 * MAX_ENTRIES as u64).map(|command| (8, command)));
    for ((owner, command), time) in runs.zip(0..) {
        estimates.learn(owner, task(command, 0, 0), &end, SteadyTime(time));
    }
    let is_known = |owner, command| estimates.entries.contains_key(&key(owner, command));
    assert_eq!([is_known(7, 2), is_known(8, 2), is_known(8, 2 * MAX_ENTRIES as u64 - 1)], [true, false, true]);
    assert!(estimates.entries.len() <= MAX_ENTRIES);
}
