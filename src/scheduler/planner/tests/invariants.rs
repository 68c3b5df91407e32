//! The six invariants, each over random stories. A failure prints its seed and its story.

use fastrand::Rng;

use super::story::{Played, Task, play, span};
use crate::{
    model::Duration,
    scheduler::planner::{
        constants::{NO_DEADLINE_SLACK, STARVED_AFTER},
        rank::setback,
    },
};

/// `story` writes one from a seed, with whatever `holds` needs to know about it.
fn for_all<T>(seeds: u64, story: impl Fn(&mut Rng) -> (String, T), holds: impl Fn(&Played, T) -> Result<(), String>) {
    for seed in 0..seeds {
        let (story, facts) = story(&mut Rng::with_seed(seed));
        if let Err(fault) = holds(&play(&story), facts) {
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

/// Tasks of every sort for a machine of 4 CPUs, 8G and 2 GPUs.
fn medley(random: &mut Rng, count: usize) -> String {
    let task = |index| {
        let fields = [
            pick(random, &["", "", "--within 10s", "--within 3m", "--within 20m", "--within 4h"]),
            pick(random, &["", "--cpus 0", "--cpus 0.5", "--cpus 2", "--cpus 3", "--cpus all"]),
            pick(random, &["", "", "--memory 1G", "--memory 3G", "--memory 8G"]),
            pick(random, &["", "", "", "--needs gpu=1", "--needs gpu=2"]),
            pick(random, &["", "", "", "--locks db"]),
            pick(random, &["", "--cap 10m", "--estimate 1s", "--priority 1"]),
            pick(random, &["as alice", "as bob", "as carol"]),
        ];
        format!("{}s add t{index} {} runs {}s\n", random.u32(1..7_200), fields.join(" "), random.u32(1..600))
    };
    (0..count).map(task).collect()
}

#[test]
fn what_runs_fits_the_budgets() {
    let config = "cpus = 4\nmemory = '8G'\nresources.gpu = 2\ntiers.small = { users = ['carol'], max_cpus = 3 }\n";
    let holds = |played: &Played, ()| {
        for moment in played.tasks.iter().flat_map(|task| &task.trace.runs).map(|run| run.start) {
            let speed = |task: &Task| {
                task.trace.runs.iter().find(|run| (run.start..run.end).contains(&moment)).map(|run| run.speed)
            };
            let holds = |task: &&Task| (task.start()..task.trace.runs.last().unwrap().end).contains(&moment);
            let cpus = |owner: &str| -> u32 {
                let owned = played.tasks.iter().filter(|task| task.owner.contains(owner));
                owned.filter_map(|task| Some((f64::from(task.trace.usage.cpus.0) * speed(task)?).round() as u32)).sum()
            };
            let held = |amount: &dyn Fn(&Task) -> u64| -> u64 { played.tasks.iter().filter(holds).map(amount).sum() };
            let fits = cpus("") <= 4_000
                && cpus("carol") <= 3_000
                && held(&|task| task.trace.usage.memory.0) <= 8 << 30
                && held(&|task| task.trace.requirements.needs.first().map_or(0, |need| need.1.into())) <= 2
                && held(&|task| (task.owner == "bob" && !task.trace.requirements.locks.is_empty()).into()) <= 1;
            ensure(fits, || format!("a budget is exceeded at {moment}"))?;
        }
        Ok(())
    };
    for_all(16, |random| (format!("{config}{}", medley(random, 80)), ()), holds);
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
    let config = "cpus = 4\nmemory = '8G'\nresources.gpu = 2\n";
    let story = |random: &mut Rng| {
        let needs = pick(random, &["", "--cpus 2", "--memory 3G", "--needs gpu=1"]);
        let task = |index| {
            let (arrival, command) = (random.u32(1..7_200), pick(random, &["short", "long"]));
            format!("{arrival}s add {command}{index} {needs} as dave runs {}s\n", 20 * command.len())
        };
        (format!("{config}{}{}", String::from_iter((0..40).map(task)), medley(random, 40)), ())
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
