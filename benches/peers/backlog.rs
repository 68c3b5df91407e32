//! A million queued tasks, of mixed sizes and owners, beside a short queue. Peak hours keep them waiting.

use std::{collections::BTreeMap, fmt::Write, ops::Range};

use serde_json::json;

use crate::{
    dispatch::{tasks_a_second, time_to_start},
    rig::{
        self,
        daemon::Daemon,
        process::environment,
        samples::{Unit, alternate, seconds},
        table::{Target, alone, versus},
    },
};

const ALWAYS_PEAK: &str = "peak.hours = ['00:00-24:00']";
/// Ids come in blocks of this many: every other block is a job, and the rest are single tasks.
const BLOCK: usize = 1000;

/// Through `import`, since only that lets one user submit for others. It gives each single task an idempotency key.
fn fill(daemon: &Daemon, count: usize) {
    for first in (0..count).step_by(100 * BLOCK) {
        daemon.call("POST", "/v1/import", &export(daemon, first..count.min(first + 100 * BLOCK)));
    }
    assert_eq!(daemon.count("queued"), count);
}

fn export(daemon: &Daemon, numbers: Range<usize>) -> String {
    let (now, mut random) = (daemon.get("/v1/status")["now"].clone(), fastrand::Rng::with_seed(numbers.start as u64));
    let shell = json!({ "environment": { "number": 1, "variables": BTreeMap::from_iter(environment()) } });
    let mut text = format!("{}\n{shell}\n", json!({ "duly_export": { "version": 1 } }));
    for number in numbers {
        let (block, place) = (number / BLOCK, number % BLOCK);
        let job = (block % 2 == 1).then_some(block * (BLOCK + 1));
        if let Some(id) = job.filter(|_| place == 0) {
            writeln!(text, "{}", json!({ "job": { "id": id } })).unwrap();
        }
        let spec = json!({
            "command": ["gzip", format!("logs/{number}.log")],
            "cwd": "/srv/archive",
            "cpus": random.choice([0.25, 0.5, 1.0, 2.0]),
            "memory": format!("{}M", 16 << random.u8(..5)),
            "priority": random.i32(0..3),
            "within": format!("{}d", random.u8(20..24)),
            "estimate": "1s",
        });
        let task = json!({
            "id": block * (BLOCK + 1) + 1 + place, "job": job, "spec": spec, "environment": 1,
            "owner": format!("user{}", job.map_or(number, |_| block / 2) % 20),
            "submitted_at": now, "since": now, "state": "queued", "queue": "deferrable",
            "periodic": false, "late": false, "delay": "0s", "failures": 0, "attempts": [],
        });
        writeln!(text, "{}", json!({ "task": task })).unwrap();
    }
    text + "{\"end\":{}}\n"
}

pub fn all() {
    let count = rig::size(1_000_000);
    let [empty, short, long] = [(); 3].map(|()| Daemon::with(ALWAYS_PEAK));
    fill(&short, 100);
    fill(&long, count);

    let compare = |measure: &str, unit, rounds, (name, other), target, sample: &dyn Fn(&Daemon) -> f64| {
        let [ours, theirs] = alternate(rounds, [&mut || Some(sample(&long)), &mut || Some(sample(other))]);
        versus(&format!("1,000,000 queued: {measure}"), unit, &ours, name, &theirs, target);
    };
    let (short, empty) = (("100 queued", &short), ("an empty queue", &empty));
    for words in ["ls", "status", "show 50", "why 50"] {
        let time = &|daemon: &Daemon| seconds(|| daemon.run(words));
        compare(
            &format!("`duly {}`", words.trim_end_matches(" 50")),
            Unit::Seconds,
            50,
            short,
            Target::AtMost(3.0),
            time,
        );
    }
    let scrape = &|daemon: &Daemon| seconds(|| daemon.call("GET", "/metrics", ""));
    compare("a scrape", Unit::Seconds, 50, short, Target::AtMost(3.0), scrape);
    // By now the memory that importing took has been given back.
    let memory = (long.resident_bytes() - empty.1.resident_bytes()) / count as f64;
    alone("1,000,000 queued: memory, half with keys", Unit::Bytes, memory, Target::AtMost(400.0));
    let start = &|daemon: &Daemon| time_to_start(daemon.duly("add --within 1s --"));
    compare("an urgent task's start", Unit::Seconds, 50, empty, Target::AtMost(1.5), start);
    compare("urgent no-op tasks", Unit::PerSecond, 3, empty, Target::AtLeast(0.67), &tasks_a_second);
    let add = &|daemon: &Daemon| seconds(|| daemon.run("add --within 1d -- true"));
    compare("`duly add`", Unit::Seconds, 200, empty, Target::AtMost(1.2), add);
    restart(long);
}

fn restart(mut daemon: Daemon) {
    daemon.stop();
    let store = daemon.path("store");
    let ours = &mut || {
        let time = seconds(|| daemon.start());
        daemon.stop();
        Some(time)
    };
    let scan = || {
        let db = sled::Config::new().path(&store).flush_every_ms(None).cache_capacity(16 << 20).open().unwrap();
        assert!(db.iter().map(Result::unwrap).count() > rig::size(1_000_000));
    };
    let [ours, scan] = alternate(3, [ours, &mut || Some(seconds(scan))]);
    versus("1,000,000 queued: a restart", Unit::Seconds, &ours, "a bare scan of the store", &scan, Target::AtMost(3.0));
}
