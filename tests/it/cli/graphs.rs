//! Jobs with dependencies.

use std::{
    collections::{BTreeMap, HashMap},
    env, fs,
};

use serde_json::{Value, json};

use super::shell::Shell;

fn json_lines(tasks: impl IntoIterator<Item = Value>) -> String {
    tasks.into_iter().map(|task| format!("{task}\n")).collect()
}

#[test]
fn a_plan_has_waves_a_critical_path_and_a_finish_time() {
    let graph = |last_edge: &[&str]| {
        let sixth = [&["4"], last_edge].concat();
        let tasks: [(u32, &[&str]); 8] = [
            (10, &[]),
            (20, &[]),
            (10, &["1", "2"]),
            (10, &["3"]),
            (30, &["4"]),
            (50, &sixth),
            (10, &["5", "6"]),
            (10, &["7"]),
        ];
        json_lines((1..).zip(tasks).map(|(name, (seconds, after))| {
            json!({"name": format!("{name}"), "command": "true", "estimate": format!("{seconds}s"), "after": after})
        }))
    };
    let shell = Shell::new();
    shell.write("job", graph(&[]));
    shell.write("cycle", graph(&["8"]));
    let plan = |arguments| serde_json::from_str::<Value>(&shell.run(&format!("duly plan --json {arguments}"))).unwrap();
    let unlimited = plan("job");
    assert_eq!(unlimited["waves"], json!([["1", "2"], ["3"], ["4"], ["5", "6"], ["7"], ["8"]]));
    assert_eq!(unlimited["critical_path"], json!(["2", "3", "4", "6", "7", "8"]));
    assert_eq!(unlimited["makespan_seconds"], 110.0);
    assert_eq!(plan("job --cpus 1")["makespan_seconds"], 150.0);
    shell.check(
        r#"$ duly plan cycle || echo $?
           duly: cycle:6: the dependencies form a cycle: "6" after "8" after "7" after "6"
           1
           $ duly drain 2> /dev/null; duly plan $(duly submit job)
           …4 2 5, 6…finishes in 1m50s, with unlimited room
           $ duly plan 1 --dot | grep -c ' -> '; duly plan job --mermaid | grep -c ' --> '
           8
           8"#,
    );
}

#[test]
fn a_failure_blocks_its_branch_alone_and_retry_resumes_it() {
    let shell = Shell::new();
    let task = |name: &str, field: &str, after: &[&str], test: &str| json!({"name": name, field: after, "command": format!("{test} && echo {name} >> ran")});
    shell.write(
        "job",
        json_lines([
            task("first", "after", &[], "true"),
            task("fragile", "after", &["first"], "test -e fixed"),
            task("dependent", "after", &["fragile"], "true"),
            task("other", "after", &["first"], "true"),
            task("tidy", "after_any", &["dependent", "other"], "true"),
        ]),
    );
    shell.check(
        "$ duly submit job --wait; echo $?; xargs < ran
         1
         Task 3 (fragile): Failed after …: exit 1.
         1 blocked, 3 succeeded, 1 failed. See `duly logs 3`; `duly retry 1` resumes from there.
         1
         first other tidy
         $ duly show 1
         Job 1: failed
         …wave 2/4 … 1 succeeded, 1 failed
         wave 3/4 … 1 blocked
         …4 blocked by 3 dependent…
         $ touch fixed; duly retry 1 2> /dev/null; duly wait 1; xargs < ran
         first other tidy fragile dependent",
    );
}

#[test]
fn a_task_does_not_wait_for_its_wave() {
    let shell = Shell::new();
    let tasks = [
        json!({"command": "gate go"}),
        json!({"name": "quick", "command": "true"}),
        json!({"after": "quick", "command": "touch go"}),
    ];
    shell.write("job", json_lines(tasks));
    shell.check("$ duly submit job --wait\n1");
}

const MANY: usize = 100_000;

#[test]
#[ignore = "slow"]
fn one_task_can_follow_a_hundred_thousand() {
    let shell = Shell::new();
    let names: Vec<_> = (0..MANY).map(|number| format!("t{number}")).collect();
    let tasks = names.iter().map(|name| json!({"name": name, "command": "true"}));
    shell.write("job", json_lines(tasks.chain([json!({"after": names, "command": "true"})])));
    shell.check(
        "$ duly drain 2> /dev/null; duly submit job; duly cancel 2; await is 100002 blocked
         1
         1 task cancelled.",
    );
    shell.abandon();
}

#[test]
#[ignore = "slow"]
fn a_chain_can_be_a_hundred_thousand_long() {
    let shell = Shell::new();
    let link = |number: usize| {
        let after: Vec<_> = number.checked_sub(1).iter().map(|previous| format!("t{previous}")).collect();
        json!({"name": format!("t{number}"), "after": after, "command": "false"})
    };
    shell.write("job", json_lines((0..MANY).map(link)));
    shell.check(
        "$ duly submit job --wait; echo $?
         …99999 blocked, 1 failed.…
         1",
    );
    shell.abandon();
}

/// Each task's parents and run time: from the WfFormat file that `DULY_TEST_WORKFLOW` names, or else made up.
fn workflow() -> BTreeMap<String, (Vec<String>, f64)> {
    let Some(path) = env::var_os("DULY_TEST_WORKFLOW") else {
        let mut random = fastrand::Rng::with_seed(7);
        let task = |number: usize| {
            let parents = (0..number.min(random.usize(1..4))).map(|_| format!("t{}", random.usize(..number))).collect();
            (format!("t{number}"), (parents, random.f64()))
        };
        return (0..60).map(task).collect();
    };
    let document: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let tasks = |part: &str| document["workflow"][part]["tasks"].as_array().unwrap().iter();
    let id = |task: &Value| task["id"].as_str().unwrap().to_owned();
    let seconds: HashMap<_, _> =
        tasks("execution").map(|task| (id(task), task["runtimeInSeconds"].as_f64().unwrap())).collect();
    let parents = |task: &Value| serde_json::from_value(task["parents"].clone()).unwrap();
    tasks("specification").map(|task| (id(task), (parents(task), seconds[&id(task)]))).collect()
}

#[test]
fn a_workflow_runs_in_a_valid_order_through_a_failure_a_retry_and_a_crash() {
    const SECONDS_OF_SLEEP: f64 = 2.0;
    let workflow = workflow();
    let scale = SECONDS_OF_SLEEP / workflow.values().map(|(_, seconds)| seconds).sum::<f64>();
    let children = |name: &String| workflow.values().filter(|(parents, _)| parents.contains(name)).count();
    let inner = workflow.iter().filter(|(_, (parents, _))| !parents.is_empty());
    let fragile = inner.map(|(name, _)| name).max_by_key(|name| children(name)).unwrap();
    let shell = Shell::new();
    shell.write(
        "job",
        json_lines(workflow.iter().map(|(name, (parents, seconds))| {
            // Once fixed, the fragile task is held at a gate, so that the crash comes in the middle of the graph.
            let fault = if name == fragile { "test -e fixed || exit 9; touch retried; gate crashed;" } else { "" };
            let script =
                format!(r#"{fault} echo "start $0" >> trace; sleep {:.3}; echo "end $0" >> trace"#, seconds * scale);
            json!({"name": name, "after": parents, "command": ["sh", "-c", script, name]})
        })),
    );
    shell.check(
        "$ duly submit job --wait; echo $?
         …exit 9…blocked…1 failed…
         1
         $ touch fixed; duly retry 1; gate retried; crash; touch crashed; duly wait 1
         1 task to be retried.",
    );

    let trace = fs::read_to_string(shell.path("trace")).unwrap();
    let place: HashMap<_, _> = trace.lines().zip(0..).collect();
    assert_eq!((trace.lines().count(), place.len()), (2 * workflow.len(), 2 * workflow.len()), "each task runs once");
    for (name, (parents, _)) in &workflow {
        for parent in parents {
            assert!(place[&*format!("end {parent}")] < place[&*format!("start {name}")], "{name} ran before {parent}");
        }
    }
}
