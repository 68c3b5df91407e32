use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use duly::{
    model::{Code, Id, State, Topic},
    protocol::api::{Failure, JobPage, TaskView},
};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::json;

use super::rig::{Cluster, NAMES};
use crate::harness::{Api, gate, signal, until};

/// Submits until it is told to stop, each task again under its key until it is acknowledged.
fn submit_on(api: &Api, client: usize, done: &AtomicBool) -> BTreeMap<String, Id> {
    let mut acknowledged = BTreeMap::new();
    while !done.load(Relaxed) {
        let key = format!("{client}-{}", acknowledged.len());
        let task = json!({"key": key, "command": "echo $DULY_KEY >> ran; sleep 0.05", "cwd": api.folder}).to_string();
        let send = || api.try_send("POST /v1/tasks", "application/json", task.as_bytes()).ok();
        let answer = until("it is acknowledged", || send().filter(|answer| ![503, 504].contains(&answer.status)));
        acknowledged.insert(key, answer.ok::<TaskView>().id);
        thread::sleep(Duration::from_millis(50));
    }
    acknowledged
}

/// Runs `story` while every node takes submissions, and then checks that each task ran once and succeeded.
fn under_load(story: impl FnOnce(&mut Cluster, &Progress)) {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (mut cluster, done) = (Cluster::start(""), AtomicBool::new(false));
    let progress = Progress { api: cluster.api(0), probes: 0.into() };
    let tick = json!({"command": "true"});
    cluster.api(0).submit(json!({"name": "tick", "schedule": "* * * * * *", "overlap": "allow", "tasks": [tick]}));
    let long = [0, 1, 2].map(|node| {
        let task = json!({"command": format!("{}; exit 7", gate("open")), "node": NAMES[node], "cpus": 0});
        cluster.api(0).until_state(cluster.api(0).add(task), State::Running).id
    });
    let acknowledged: BTreeMap<_, _> = thread::scope(|scope| {
        let (apis, done) = ([0, 1, 2].map(|node| (node, cluster.api(node))), &done);
        let clients = apis.map(|(client, api)| scope.spawn(move || submit_on(&api, client, done)));
        let finish = Finish(done);
        progress.goes_on();
        story(&mut cluster, &progress);
        cluster.until_connected(3);
        progress.goes_on();
        drop(finish);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    let api = cluster.api(0);
    api.write("open", "");
    for id in long {
        let ends = Vec::from_iter(api.finished(id).attempts.iter().map(|attempt| attempt.exit_code));
        assert_eq!(ends, [Some(7)], "a task that ran through it all has its result");
    }
    assert!(api.wait(&Vec::from_iter(acknowledged.values().copied())).tasks.all_succeeded());
    let mut ran = Vec::from_iter(api.read("ran").lines().map(String::from));
    ran.sort();
    assert_eq!(ran, Vec::from_iter(acknowledged.into_keys()));

    let fired = || Some(api.get("/v1/jobs?limit=1000").ok::<JobPage>()).filter(|page| page.jobs.len() > 2);
    let jobs = until("the schedule has fired a few times", fired);
    let seconds = Vec::from_iter(jobs.jobs.iter().map(|job| job.submitted_at.utc().timestamp()));
    assert!(seconds.is_sorted_by(|later, earlier| later > earlier), "fired twice: {seconds:?}");
}

struct Progress {
    api: Api,
    probes: AtomicUsize,
}

impl Progress {
    fn goes_on(&self) {
        self.api.until_lines("ran", self.api.read("ran").lines().count() + 20);
    }

    /// Waits until a task submitted on this node has run, and says how long that took.
    fn resumes(&self, after: &str, api: &Api) {
        let (began, file) = (Instant::now(), format!("probe-{}", self.probes.fetch_add(1, Relaxed)));
        until("a task is accepted", || {
            let task = json!({"key": file, "command": format!("echo > {file}"), "cwd": api.folder, "priority": 1});
            (api.post("/v1/tasks", task).status < 300).then_some(())
        });
        api.until_lines(&file, 1);
        println!("scheduling resumed {:.1} s after {after}", began.elapsed().as_secs_f64());
    }
}

#[test]
#[ignore = "needs etcd"]
fn the_leader_is_killed() {
    under_load(|cluster, progress| {
        for _ in 0..2 {
            let leader = cluster.leader(0);
            cluster.nodes[leader].end(SIGKILL);
            progress.resumes("the leader was killed", &cluster.api((leader + 1) % 3));
            cluster.nodes[leader].resume();
        }
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_worker_is_killed() {
    under_load(|cluster, progress| {
        let leader = cluster.leader(0);
        cluster.nodes[(leader + 1) % 3].end(SIGKILL);
        progress.resumes("a worker was killed", &cluster.api(leader));
        progress.goes_on();
        cluster.nodes[(leader + 1) % 3].resume();
    });
}

#[test]
#[ignore = "needs etcd"]
fn each_member_of_etcd_is_killed_in_turn() {
    under_load(|cluster, progress| {
        for member in 0..3 {
            cluster.etcd[member].kill();
            progress.resumes("a member of etcd was killed", &cluster.api(0));
            progress.goes_on();
            cluster.etcd[member].start();
            progress.goes_on();
        }
    });
}

#[test]
#[ignore = "needs etcd"]
fn the_leader_is_frozen_past_its_lease_and_thawed() {
    under_load(|cluster, progress| {
        let leader = cluster.leader(0);
        let other = (leader + 1) % 3;
        signal(cluster.nodes[leader].pid(), SIGSTOP);
        progress.resumes("the leader was frozen", &cluster.api(other));
        let successor = cluster.leader(other);
        signal(cluster.nodes[leader].pid(), SIGCONT);
        progress.resumes("it was thawed", &cluster.api(leader));
        assert_ne!(successor, leader);
    });
}

#[test]
#[ignore = "needs etcd"]
fn without_a_quorum_a_submission_fails_and_is_safe_to_send_again() {
    under_load(|cluster, progress| {
        let api = cluster.api(cluster.leader(0));
        cluster.etcd[..2].iter_mut().for_each(|member| member.kill());
        let task = json!({"key": "once", "command": "echo >> once", "cwd": api.folder});
        let refusal = || {
            let began = Instant::now();
            let code = serde_json::from_slice::<Failure>(&api.post("/v1/tasks", task.clone()).body).unwrap().error.code;
            println!("without a quorum, {code:?} after {:.1} s", began.elapsed().as_secs_f64());
            code
        };
        assert_eq!([refusal(), refusal()], [Code::OutcomeUnknown, Code::Unavailable]);

        cluster.etcd[..2].iter_mut().for_each(|member| member.start());
        progress.resumes("the quorum came back", &api);
        let ids = [(); 2].map(|()| api.post("/v1/tasks", task.clone()).ok::<TaskView>().id);
        api.wait(&ids);
        assert_eq!((ids[0], api.read("once").as_str()), (ids[1], "\n"));
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_silent_nodes_attempts_stand_until_it_is_removed_or_lost_after_passes() {
    let mut cluster = Cluster::start("");
    let leader = cluster.leader(0);
    let (api, silent) = (cluster.api(leader), (leader + 1) % 3);
    let others = [leader, (leader + 2) % 3].map(|node| NAMES[node]);
    others.iter().for_each(|node| _ = api.post(&format!("/v1/drain?node={node}"), json!({})));
    let holder = api.add(json!({"command": gate("never"), "locks": ["db"]}));
    let hangs_at_first = format!("[ $DULY_ATTEMPT = 2 ] || {}", gate("never"));
    let repeatable = api.add(json!({"command": hangs_at_first, "lost_after": "1s", "retries": 1, "backoff": "0s"}));
    [holder, repeatable].into_iter().for_each(|id| _ = api.until_state(id, State::Running));
    api.post("/v1/resume", json!({}));
    let next = api.add(json!({"command": "true", "locks": ["db"]}));
    api.send(&format!("DELETE /v1/nodes/{}", NAMES[silent]), "").refused(409, "still there");

    cluster.nodes[silent].end(SIGKILL);
    assert_eq!(api.finished(repeatable).state, State::Succeeded);
    assert_eq!([holder, next].map(|id| api.task(id).state), [State::Running, State::Queued]);
    assert!(api.events("").iter().any(|event| (event.topic, event.task) == (Topic::Silent, Some(holder))));

    let remove = || cluster.duly(leader, &["cluster", "remove", "--force", NAMES[silent]]).status.success();
    until("its lease has run out", || remove().then_some(()));
    assert_eq!([holder, next].map(|id| api.finished(id).state), [State::Failed, State::Succeeded]);
    cluster.until_status(leader, "it is forgotten", |status| status.nodes.len() == 2);
}
