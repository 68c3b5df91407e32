//! Replays a log in Standard Workload Format through duly, and through textbook schedulers that backfill or suspend.
//!
//!     cargo bench --bench trace -- LOG.swf [--skip N,N…] [--jobs N] [--load F]

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use duly::{
    model::{Cpus, Settings, Size},
    simulator::simulate,
};
use serde_json::json;

const HOUR: u64 = 3_600;
const URGENT: u64 = 60;
/// In GiB. A job takes one for each of its processors, and keeps it while it is suspended.
const MEMORY_PER_PROCESSOR: u64 = 2;

#[derive(Parser)]
struct Options {
    /// The log, uncompressed
    log: Option<PathBuf>,
    /// How many jobs to leave out at the start of each run
    #[arg(long, value_delimiter = ',', default_value = "2000,8000,14000,20000")]
    skip: Vec<usize>,
    #[arg(long, default_value_t = 6_000)]
    jobs: usize,
    /// The offered load that arrivals are scaled to
    #[arg(long, default_value_t = 0.8)]
    load: f64,
    #[arg(long, hide = true)]
    bench: bool,
}

/// Times are in seconds.
#[derive(Clone)]
struct Job {
    arrival: u64,
    runtime: u64,
    cpus: u64,
    cap: u64,
    within: u64,
    user: i64,
    program: i64,
}

/// The machine's processors, and the jobs that ran on it. Logs have no tolerances, so they are assigned.
fn read(log: &str) -> Result<(u64, Vec<Job>)> {
    let header = log.lines().find_map(|line| line.split_once("MaxProcs:")).context("the log has no MaxProcs line")?;
    let processors: u64 = header.1.trim().parse().context("MaxProcs is not a number")?;
    let job = |line: &str| {
        let fields: Vec<_> =
            line.split_whitespace().map(|field| Some(field.parse::<f64>().ok()? as i64)).collect::<Option<_>>()?;
        let count = |index: usize| u64::try_from(*fields.get(index)?).ok();
        let (number, runtime, cpus) = (count(0)?, count(3)?, count(4)?);
        let is_urgent = runtime <= 600 && cpus * 8 <= processors && number % 5 < 2;
        (runtime > 0 && (1..=processors).contains(&cpus)).then_some(Job {
            arrival: count(1)?,
            runtime,
            cpus,
            cap: count(8).unwrap_or(2 * runtime).max(runtime + 1),
            within: if is_urgent { URGENT } else { [1, 4, 12, 24, 72][(number / 5 % 5) as usize] * HOUR },
            user: *fields.get(11)?,
            program: *fields.get(13)?,
        })
    };
    Ok((processors, log.lines().filter_map(job).collect()))
}

fn scaled(jobs: &[Job], processors: u64, load: f64) -> Vec<Job> {
    let (first, last) = (jobs[0].arrival, jobs[jobs.len() - 1].arrival);
    let work: u64 = jobs.iter().map(|job| job.runtime * job.cpus).sum();
    let stretch = work as f64 / (processors as f64 * load * (last - first) as f64);
    let moved = |job: &Job| Job { arrival: (job.arrival.saturating_sub(first) as f64 * stretch) as u64, ..job.clone() };
    let mut jobs: Vec<_> = jobs.iter().map(moved).collect();
    jobs.sort_by_key(|job| job.arrival);
    jobs
}

/// When each job ends under EASY backfill: in order of rank, and none may delay the first that does not fit.
fn backfill(jobs: &[Job], mut free: u64, rank: fn(&Job) -> (bool, u64)) -> Vec<f64> {
    let (mut ends, mut arrivals) = (vec![0.0; jobs.len()], jobs.iter().enumerate().peekable());
    // Each with its end, and the end that its cap promises.
    let (mut queue, mut running) = (BTreeSet::new(), Vec::<(u64, u64, u64)>::new());
    while let Some(now) = running.iter().map(|run| run.0).chain(arrivals.peek().map(|(_, job)| job.arrival)).min() {
        free += running.extract_if(.., |run| run.0 <= now).map(|run| run.2).sum::<u64>();
        while let Some((index, job)) = arrivals.next_if(|(_, job)| job.arrival <= now) {
            queue.insert((rank(job), index));
        }
        let mut shadow: Option<(u64, u64)> = None;
        queue.retain(|(_, index)| {
            let job = &jobs[*index];
            let outlasting = shadow.as_mut().filter(|(time, _)| now + job.cap > *time).map(|(_, spare)| spare);
            if job.cpus <= free && outlasting.as_ref().is_none_or(|spare| job.cpus <= **spare) {
                outlasting.into_iter().for_each(|spare| *spare -= job.cpus);
                free -= job.cpus;
                running.push((now + job.runtime, now + job.cap, job.cpus));
                ends[*index] = (now + job.runtime) as f64;
                return false;
            }
            shadow = shadow.or_else(|| {
                running.sort_by_key(|run| run.1);
                let mut then = free;
                running.iter().find_map(|run| {
                    then += run.2;
                    Some((run.1, then.checked_sub(job.cpus)?))
                })
            });
            true
        });
    }
    ends
}

/// When each job ends if the first jobs by rank that fit always run, and the others are suspended.
fn suspend(jobs: &[Job], processors: u64, rank: fn(&Job) -> (u64, u64)) -> Vec<f64> {
    let (mut ends, mut arrivals) = (vec![0.0; jobs.len()], jobs.iter().enumerate().peekable());
    let (mut live, mut running) = (BTreeSet::new(), Vec::<usize>::new());
    // The seconds that each job has left, once it has started.
    let (mut left, mut memory, mut now) = (vec![None; jobs.len()], MEMORY_PER_PROCESSOR * processors, 0);
    loop {
        let finishes = running.iter().filter_map(|index| left[*index]);
        let Some(step) = finishes.chain(arrivals.peek().map(|(_, job)| job.arrival - now)).min() else { return ends };
        now += step;
        for index in running.drain(..) {
            left[index] = left[index].map(|left: u64| left - step);
            if left[index] == Some(0) {
                live.remove(&(rank(&jobs[index]), index));
                (ends[index], memory) = (now as f64, memory + jobs[index].cpus);
            }
        }
        while let Some((index, job)) = arrivals.next_if(|(_, job)| job.arrival <= now) {
            live.insert((rank(job), index));
        }
        let mut free = processors;
        for &(_, index) in &live {
            let (job, needed) = (&jobs[index], if left[index].is_some() { 0 } else { jobs[index].cpus });
            if job.cpus <= free && needed <= memory {
                (free, memory) = (free - job.cpus, memory - needed);
                left[index].get_or_insert(job.runtime);
                running.push(index);
            }
        }
    }
}

/// When each job ends under duly, and the seconds that the simulation took.
fn duly(jobs: &[Job], processors: u64) -> Result<(Vec<f64>, f64)> {
    let line = |job: &Job| {
        let task = json!({
            "arrival": job.arrival, "runtime": job.runtime, "owner": format!("u{}", job.user),
            "command": [format!("p{}", job.program)], "cpus": job.cpus, "memory": format!("{}G", job.cpus),
            "within": format!("{}s", job.within), "cap": format!("{}s", job.cap),
        });
        format!("{task}\n")
    };
    let memory = Some(Size(MEMORY_PER_PROCESSOR * processors * Size::GIB.0));
    let settings = Settings { cpus: Some(Cpus::from_count(processors as f64)), memory, ..Settings::default() };
    let workload = String::from_iter(jobs.iter().map(line));
    let report = simulate("the log", workload.as_bytes(), settings, 1).map_err(|fault| anyhow!(fault))?;
    let ends = report.tasks.iter().map(|task| Some(task.runs.last()?[1])).collect::<Option<_>>();
    Ok((ends.context("a job never ran")?, report.summary.simulation_seconds))
}

/// The percentages of all jobs and of urgent ones that were late, and the hours by which the worst was.
fn score(jobs: &[Job], ends: &[f64]) -> [f64; 3] {
    let lateness =
        || jobs.iter().zip(ends).map(|(job, end)| (job, end - (job.arrival + job.runtime + job.within) as f64));
    let percent = |within: u64| {
        let among = || lateness().filter(|(job, _)| job.within <= within);
        100.0 * among().filter(|(_, by)| *by > 0.01).count() as f64 / among().count().max(1) as f64
    };
    [percent(u64::MAX), percent(URGENT), lateness().map(|(_, by)| by).fold(0.0, f64::max) / HOUR as f64]
}

fn main() -> Result<()> {
    let options = Options::parse();
    let Some(path) = options.log else {
        println!("trace: skipped, since it needs the path of a log in Standard Workload Format");
        return Ok(());
    };
    let log = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let (processors, all) = read(&log)?;
    println!("| skip | scheduler | late | of the best baseline | urgent late | worst lateness | simulated in |");
    println!("|---|---|---|---|---|---|---|");
    for skip in options.skip {
        ensure!(skip + 1 < all.len(), "the log has only {} jobs", all.len());
        let jobs = scaled(&all[skip..all.len().min(skip + options.jobs.max(2))], processors, options.load);
        let baseline = |ends: Vec<f64>| (score(&jobs, &ends), String::new());
        let (ends, took) = duly(&jobs, processors)?;
        let rows = [
            ("priority + backfill", baseline(backfill(&jobs, processors, |job| (job.within > URGENT, job.arrival)))),
            ("deadline + backfill", baseline(backfill(&jobs, processors, |job| (false, job.arrival + job.within)))),
            ("priority + suspend", baseline(suspend(&jobs, processors, |job| (job.within, job.arrival)))),
            ("deadline + suspend", baseline(suspend(&jobs, processors, |job| (0, job.arrival + job.within)))),
            ("duly", (score(&jobs, &ends), format!("{took:.2} s"))),
        ];
        let best = rows[..4].iter().map(|(_, ([late, ..], _))| *late).fold(f64::MAX, f64::min);
        for (name, ([late, urgent, worst], took)) in rows {
            println!("| {skip} | {name} | {late:.1}% | {:.2} | {urgent:.1}% | {worst:.0} h | {took} |", late / best);
        }
    }
    Ok(())
}
