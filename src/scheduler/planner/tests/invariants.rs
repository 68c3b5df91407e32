//! What always holds, each over random stories. A failure prints its seed and its story.

use fastrand::Rng;

use super::story::{Played, Task, play, span};
use crate::{
    model::{Duration, Requirements},
    scheduler::planner::{
        constants::{NO_DEADLINE_SLACK, STARVED_AFTER, TRICKLE},
        rank::setback,
    },
};

/// `story` writes one from a seed, with whatever `holds` needs to know about it.
fn for_all<T>(seeds: u64, story: impl Fn(&mut Rng) -> (String, T), holds: impl Fn(&Played, T) -> Result<(), String>) {
    for seed in 0..seeds {
        let (story, facts) = story(&mut Rng::with_seed(seed));
        let played = std::panic::catch_unwind(|| play(&story)).map_err(|_| "it panicked".into());
        if let Err(fault) = played.and_then(|played| holds(&played, facts)) {
            panic!("seed {seed}: {fault}\n{story}");
        }
    }
}

fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault()) }
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn starts_by(played: &Played, name: &str, bound: Duration) -> Result<(), String> {
    let start = played.task(name).start();
    ensure(start <= bound, || format!("{name} started at {start}, and not by {bound}"))
}

const MACHINE: &str = "cpus = 4\nmemory = '8G'\nresources.gpu = 2\n";

/// Tasks of every sort for `MACHINE`.
fn medley(random: &mut Rng, count: usize) -> String {
    let task = |index| {
        let fields = [
            pick(random, &["", "", "--within 10s", "--within 3m", "--within 20m", "--within 4h"]),
            pick(random, &["", "--cpus 0", "--cpus 0.5", "--cpus 2", "--cpus 3", "--cpus all"]),
            pick(random, &["", "", "--memory 1G", "--memory 3G", "--memory 8G"]),
            pick(random, &["", "", "", "--needs gpu=1", "--needs gpu=2"]),
            pick(random, &["", "", "", "--locks db"]),
            pick(random, &["", "--cap 10m", "--estimate 1s", "--priority 1"]),
            pick(random, &["", "", "", "--pausable true", "--pausable false"]),
            pick(random, &["as alice", "as bob", "as carol"]),
        ];
        // A trace has one size for all attempts, so a restartable task must state its size.
        let is_restartable = !fields[1].is_empty() && !fields[2].is_empty() && random.bool();
        let fields = format!("{} --restartable {is_restartable}", fields.join(" "));
        format!("{}s add t{index} {fields} runs {}s\n", random.u32(1..7_200), random.u32(1..600))
    };
    (0..count).map(task).collect()
}

/// A medley, perhaps with a `max_pause` and with programs outside duly.
fn eventful_medley(random: &mut Rng) -> String {
    let mut story = format!("{}\n{}", pick(random, &["", "max_pause = '1m'"]), medley(random, 80));
    for _ in 0..random.choice([0, 10]).unwrap() {
        story += &format!("{}s load {}\n", random.u32(1..7_200), pick(random, &["0", "1", "2.5", "4"]));
    }
    story + "2h load 0"
}

/// Every moment at which some task changes speed.
fn moments(played: &Played) -> impl Iterator<Item = Duration> {
    played.tasks.iter().flat_map(|task| &task.trace.runs).flat_map(|run| [run.start, run.end])
}

fn speed(task: &Task, moment: Duration) -> f64 {
    task.trace.runs.iter().find(|run| (run.start..run.end).contains(&moment)).map_or(0.0, |run| run.speed)
}

/// Whether it certainly has a process. A restartable task that is not running may be back in the queue.
fn is_started(task: &Task, moment: Duration) -> bool {
    let is_under_way = (task.start()..task.trace.runs.last().unwrap().end).contains(&moment);
    speed(task, moment) > 0.0 || (is_under_way && !task.trace.requirements.restartable)
}

/// In thousandths of a CPU.
fn granted<'a>(tasks: impl IntoIterator<Item = &'a Task>, moment: Duration) -> u32 {
    tasks.into_iter().map(|task| (f64::from(task.trace.usage.cpus.0) * speed(task, moment)).round() as u32).sum()
}

#[test]
fn what_runs_fits_the_budgets() {
    let tier = "tiers.small = { users = ['carol'], max_cpus = 3 }\n";
    let holds = |played: &Played, ()| {
        for moment in moments(played) {
            let started = played.tasks.iter().filter(|task| is_started(task, moment));
            let held = |amount: &dyn Fn(&Task) -> u64| -> u64 { started.clone().map(amount).sum() };
            let fits = granted(&played.tasks, moment) <= 4_000
                && granted(played.tasks.iter().filter(|task| task.owner == "carol"), moment) <= 3_000
                && held(&|task| task.trace.usage.memory.0) <= 8 << 30
                && held(&|task| task.trace.requirements.needs.first().map_or(0, |need| need.1.into())) <= 2
                && held(&|task| (task.owner == "bob" && !task.trace.requirements.locks.is_empty()).into()) <= 1;
            ensure(fits, || format!("a budget is exceeded at {moment}"))?;
        }
        Ok(())
    };
    for_all(16, |random| (format!("{MACHINE}{tier}{}", eventful_medley(random)), ()), holds);
}

#[test]
fn a_slowed_task_keeps_its_floor() {
    let holds = |played: &Played, ()| {
        for task in &played.tasks {
            let Requirements { pausable, within, needs, locks, .. } = &*task.trace.requirements;
            let floor = match pausable {
                Some(false) => 1.0,
                None if within.is_none() || !needs.is_empty() || !locks.is_empty() => 0.5,
                _ => continue,
            };
            let below = moments(played).find(|moment| is_started(task, *moment) && speed(task, *moment) < floor);
            ensure(below.is_none(), || format!("{} is below its floor at {below:?}", task.name))?;
        }
        Ok(())
    };
    for_all(16, |random| (format!("{MACHINE}{}", eventful_medley(random)), ()), holds);
}

#[test]
fn no_cpu_is_idle_while_a_task_is_slowed_for_another() {
    let holds = |played: &Played, ()| {
        for moment in moments(played) {
            let idle = f64::from(4_000 - granted(&played.tasks, moment));
            // Less than a trickle is not granted.
            let could_use =
                |task: &&Task| speed(task, moment) < 1.0 && idle >= TRICKLE * f64::from(task.trace.usage.cpus.0);
            if let Some(task) = played.tasks.iter().filter(|task| is_started(task, moment)).find(could_use) {
                return Err(format!("{} is slowed at {moment}, beside idle CPUs", task.name));
            }
        }
        Ok(())
    };
    let story =
        |random: &mut Rng| format!("{MACHINE}{}\n{}", pick(random, &["", "max_pause = '1m'"]), medley(random, 80));
    for_all(16, |random| (story(random), ()), holds);
}

#[test]
fn no_task_waits_for_ever() {
    let story = |random: &mut Rng| {
        let within = random.choice([None, Some("30s"), Some("10m")]).unwrap();
        let stream = [
            pick(random, &["", "--within 1m", "--within 6m", "--within 1h"]),
            pick(random, &["", "--estimate 1s", "--cap 1h"]),
            pick(random, &["--priority 5", "as bob"]),
            pick(random, &["", "--locks db"]),
        ];
        let story = format!(
            "cpus = 4
             0m add stream {} times 250 every 3m runs {}s
             10m add victim --cpus 4 --locks db {} runs 1m",
            stream.join(" "),
            random.u32(200..700),
            within.map_or(String::new(), |within| format!("--within {within}")),
        );
        (story, within.map(span))
    };
    // It is queued at 10m, and once starved it still waits for what is running then.
    let bound =
        |within: Option<Duration>| within.map_or(NO_DEADLINE_SLACK, |within| within + setback(within)) + STARVED_AFTER;
    for_all(24, story, |played, within| starts_by(played, "victim", span("10m") + bound(within) + span("1h30m")));
}

#[test]
fn owners_get_their_shares() {
    let story = |random: &mut Rng| {
        let (cpus, share) = (random.choice([1, 2, 4, 12]).unwrap(), random.choice([1, 2, 3]).unwrap());
        // Alice's tasks may be large in memory instead of CPUs: each then takes as much of the machine as two of Bob's.
        let weight = if cpus == 12 { random.u32(1..=2) } else { 1 };
        let sorts = ["", "--within 5m", "--within 10m", "--priority 9"];
        let (hers, his) = (pick(random, &sorts), pick(random, &sorts));
        let (count, every) = (100 * cpus, 6_000 / cpus);
        let story = format!(
            "cpus = {cpus}
             memory = '{cpus}G'
             peak.utilization = 1.0
             tiers.gold = {{ users = ['bob'], share = {share} }}
             0m add a {hers} --memory {weight}G times {count} every {every}ms runs {}s
             0m add b {his} --memory 1G as bob times {count} every {every}ms runs {}s",
            random.u32(10..20),
            random.u32(10..20),
        );
        (story, (f64::from(share), f64::from(weight)))
    };
    let holds = |played: &Played, (share, weight): (f64, f64)| {
        let had = |owner: &str| -> f64 {
            let runs = played.tasks.iter().filter(|task| task.owner == owner).flat_map(|task| &task.trace.runs);
            runs.map(|run| (run.end.min(span("10m")) - run.start).as_seconds() * run.speed).sum()
        };
        let (part, due) = (had("bob") / (had("bob") + weight * had("alice")), share / (share + 1.0));
        ensure((part - due).abs() < 0.1, || format!("bob had {part:.2} of the machine, with a share of {due:.2}"))
    };
    for_all(12, story, holds);
}

#[test]
fn a_task_that_others_wait_for_has_their_tolerance() {
    let story = |random: &mut Rng| {
        let (links, cpus) = (random.u32(1..5), random.u32(1..4));
        let mut story = format!("cpus = {cpus}\npeak.hours = ['00:00-24:00']\n0m add backlog times 100 runs 1m\n");
        for link in 0..links {
            let after = link.checked_sub(1).map_or(String::new(), |last| format!("--after link{last}"));
            let within = pick(random, &["", "--within 8h", "--within 3d"]);
            story += &format!("1m add link{link} {within} {after} runs 1m\n");
        }
        (format!("{story}90s add last --within 4m --after link{} runs 1m", links - 1), links)
    };
    let bound = |links: u32| span("2m") + Duration::MINUTE.scaled(links.into());
    for_all(16, story, |played, links| starts_by(played, "last", bound(links)));
}

#[test]
fn a_task_in_time_does_not_wait_behind_a_backlog() {
    let story = |random: &mut Rng| {
        let mut story = format!("cpus = {}\n", random.u32(2..5));
        for index in 0..4 {
            let sort = pick(random, &["", "--within 1s", "--within 6m", "--priority 9", "--cpus 2"]);
            story += &format!("0m add old{index}x {sort} times 100 runs {}s\n", random.u32(100..120));
        }
        for index in 0..5 {
            let (arrival, within) = (random.u32(10..20) + 30 * index, pick(random, &["5m", "10m", "1h"]));
            story += &format!("{arrival}m add fresh{index} --within {within} runs 1m\n");
        }
        (story, ())
    };
    let holds = |played: &Played, ()| {
        let late = played.tasks.iter().find(|task| task.name.starts_with("fresh") && task.trace.late);
        late.map_or(Ok(()), |task| Err(format!("{} was late", task.name)))
    };
    for_all(10, story, holds);
}

#[test]
fn tasks_with_no_tolerance_keep_their_order_and_are_never_late() {
    let story = |random: &mut Rng| {
        let needs = pick(random, &["", "--cpus 2", "--memory 3G", "--needs gpu=1"]);
        let task = |index| {
            let (arrival, command) = (random.u32(1..7_200), pick(random, &["short", "long"]));
            format!("{arrival}s add {command}{index} {needs} as dave runs {}s\n", 20 * command.len())
        };
        (format!("{MACHINE}{}{}", String::from_iter((0..40).map(task)), medley(random, 40)), ())
    };
    let holds = |played: &Played, ()| {
        ensure(played.tasks.iter().all(|task| task.trace.requirements.within.is_some() || !task.trace.late), || {
            "late".into()
        })?;
        let starts = played.tasks.iter().filter(|task| task.owner == "dave").map(Task::start);
        ensure(starts.is_sorted(), || "dave's tasks started out of order".into())
    };
    for_all(16, story, holds);
}
