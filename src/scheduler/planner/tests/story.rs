//! Scenarios written as stories.
//!
//! Lines that begin with a digit are events; the others are the configuration, which `nodes = N` multiplies.
//!
//! ```text
//! 0m add NAME [--FIELD VALUE]… [as OWNER] [times N] [every SPAN] runs SPAN
//! 1m load CPUS
//! 2m why NAME
//! ```

use std::collections::BTreeMap;

use expect_test::Expect;
use serde_json::{Map, Value, json};

use crate::{
    model::*,
    scheduler::replay::{Replay, Run, Trace},
};

/// A Monday.
fn start() -> WallTime {
    local_wall("2027-03-01T00:00:00".parse().unwrap())
}

pub fn span(text: &str) -> Duration {
    if text == "0m" { Duration::ZERO } else { text.parse().unwrap() }
}

pub struct Played {
    /// In the order submitted.
    pub tasks: Vec<Task>,
    answers: Vec<(Duration, String)>,
}

pub struct Task {
    pub name: String,
    pub owner: String,
    pub arrival: Duration,
    pub trace: Trace,
}

impl Task {
    pub fn start(&self) -> Duration {
        self.trace.runs.first().unwrap_or_else(|| panic!("{} never ran", self.name)).start
    }
}

impl Played {
    pub fn task(&self, name: &str) -> &Task {
        self.tasks.iter().find(|task| task.name == name).unwrap()
    }
}

/// Each event once, with `times` and `every` spelt out.
fn events<'a>(lines: &[&'a str]) -> Vec<(Duration, &'a str, String, BTreeMap<&'a str, &'a str>)> {
    let mut events = Vec::new();
    for line in lines {
        let words: Vec<_> = line.split_whitespace().collect();
        let fields: BTreeMap<_, _> = words[3..].chunks(2).map(|pair| (pair[0], pair[1])).collect();
        let (times, every) = (fields.get("times"), fields.get("every").map_or(Duration::ZERO, |every| span(every)));
        for index in 0..times.map_or(1, |times| times.parse().unwrap()) {
            let name = times.map_or(words[2].into(), |_| format!("{}{}", words[2], index + 1));
            events.push((span(words[0]) + Duration(every.0 * index), words[1], name, fields.clone()));
        }
    }
    events.sort_by_key(|event| event.0);
    events
}

pub fn play(story: &str) -> Played {
    let lines = story.lines().map(str::trim).filter(|line| !line.is_empty());
    let (happenings, config): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with(|c: char| c.is_ascii_digit()));
    let (nodes, config): (Vec<_>, Vec<_>) = config.into_iter().partition(|line| line.starts_with("nodes = "));
    let settings = Settings::parse("story", config.join("\n").as_bytes()).unwrap();
    let capacity = settings.capacity(Usage { cpus: Cpus::ONE, memory: Size(1 << 40) });
    let nodes = 1..=nodes.first().map_or(1, |line| line["nodes = ".len()..].parse().unwrap());
    let nodes = nodes.map(|number: u32| (format!("n{number}").as_str().into(), capacity.clone()));
    let mut replay = Replay::new(settings.into(), nodes, start());

    let (mut added, mut ids, mut answers) = (Vec::new(), BTreeMap::new(), Vec::new());
    for (time, operation, name, fields) in events(&happenings) {
        replay.run_until(time).unwrap();
        match operation {
            "load" => replay.set_outside_load(Usage { cpus: name.parse().unwrap(), memory: Size::ZERO }),
            "why" => {
                let (queries, id) = (replay.queries(), ids[&name]);
                let mut reason = queries.explain(id).unwrap();
                reason.expected_start = queries.forecast_of(id, &reason).and_then(|it| Some(it.run().get(&id)?.start));
                answers
                    .push((time, format!("why {name}: {}", reason.sentences(None, start() + time).replace('\n', " "))));
            }
            _ => {
                let mut spec = Map::from_iter([("command".into(), json!(name.trim_end_matches(char::is_numeric)))]);
                for (field, value) in
                    fields.iter().filter_map(|(field, value)| Some((field.strip_prefix("--")?, *value)))
                {
                    let value = match (field, value.split_once('=')) {
                        ("after", _) => json!([ids[value]]),
                        (_, Some((resource, amount))) => json!({ resource: amount.parse::<u32>().unwrap() }),
                        _ => serde_json::from_str(value).unwrap_or(json!(value)),
                    };
                    spec.insert(field.into(), value);
                }
                let (owner, spec) =
                    (*fields.get("as").unwrap_or(&"alice"), serde_json::from_value(Value::Object(spec)));
                replay.submit(Submission::task(owner.into(), spec.unwrap(), false).unwrap(), &[span(fields["runs"])]);
                ids.insert(name.clone(), Id(added.len() as u64 + 1));
                added.push((name, owner.to_owned(), time));
            }
        }
    }
    replay.run_out().unwrap();
    let task = |((name, owner, arrival), trace)| Task { name, owner, arrival, trace };
    Played { tasks: added.into_iter().zip(replay.into_traces()).map(task).collect(), answers }
}

pub fn check(story: &str, expected: Expect) {
    let Played { tasks, answers } = play(story);
    let mut log: Vec<_> = answers.into_iter().map(|(time, answer)| (time, 0, answer)).collect();
    for Task { name, trace, .. } in tasks {
        let learned = trace.requirements.cpus.is_none() && trace.usage.cpus != Cpus::ONE
            || trace.requirements.cpus == Some(Cpus::ALL);
        let width = if learned { format!(" on {} CPUs", trace.usage.cpus) } else { String::new() };
        let at = |speed: f64| if speed < 1.0 { format!(" at {:.0}%", 100.0 * speed) } else { String::new() };
        let Run { start, speed, .. } = trace.runs[0];
        log.push((start, 3, format!("start {name}{width}{}{}", at(speed), if trace.late { " (late)" } else { "" })));
        for pair in trace.runs.windows(2) {
            let (before, Run { start, speed, .. }) = (pair[0], pair[1]);
            log.extend((before.end < start).then(|| (before.end, 1, format!("pause {name}"))));
            log.push(match before.end == start && speed < before.speed {
                true => (start, 1, format!("slow {name} to {:.0}%", 100.0 * speed)),
                false => (start, 2, format!("resume {name}{}", at(speed))),
            });
        }
    }
    log.sort_by_key(|(time, order, _)| (*time, *order));
    expected.assert_eq(&String::from_iter(log.iter().map(|(time, _, what)| format!("{} {what}\n", time.rounded()))));
}
