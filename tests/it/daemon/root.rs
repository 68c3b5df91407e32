//! What takes root to set up: other users. `cargo test --test it root:: -- --ignored` runs these.

use std::{
    fs::{self, Permissions},
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    process::Command,
    thread,
};

use duly::{
    model::{Id, State},
    protocol::api::{Altered, JobView, Schedules, TaskPage, TaskView},
};
use serde_json::json;

use crate::harness::{Daemon, until};

/// Users that every Debian system has.
const BIN: u32 = 2;
const NOBODY: u32 = 65_534;

fn as_user<T: Send>(uid: u32, act: impl FnOnce() -> T + Send) -> T {
    let become_user = || {
        // SAFETY: it takes no pointers. Unlike the C library's function, it changes only the thread that calls it.
        assert_eq!(unsafe { libc::syscall(libc::SYS_setresuid, uid, uid, uid) }, 0);
        act()
    };
    thread::scope(|threads| threads.spawn(become_user).join().unwrap())
}

/// With its socket open, as the system's is to its group.
fn shared() -> Daemon {
    let mut daemon = Daemon::new("");
    daemon.setup = "ulimit -n 1024".into();
    daemon.resume();
    fs::set_permissions(&daemon.folder, Permissions::from_mode(0o755)).unwrap();
    assert!(as_user(NOBODY, || daemon.connect().is_err()), "a user's own daemon is open to others");
    for (path, mode) in [(&daemon.state, 0o711), (&daemon.socket, 0o666)] {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }
    daemon
}

#[test]
#[ignore = "needs root"]
fn others_see_that_a_task_exists_and_nothing_of_its_text_and_cannot_change_it() {
    let daemon = shared();
    as_user(BIN, || {
        let task = json!({
            "name": "secret", "command": "id -un; false # secret", "env": { "A": "secret" }, "locks": "secret",
            "key": "secret", "notify": "true # secret", "cpus": 2,
        });
        daemon.submit(json!({ "name": "secret", "tasks": [task, { "command": ["secret"] }] }));
        daemon.submit(json!({ "name": "secret", "schedule": "@yearly", "tasks": [{ "command": "true" }] }));
        daemon.wait(&[]);
        assert_eq!((daemon.log(Id(2)).as_str(), daemon.events("").len()), ("bin\n", 2));
    });
    as_user(NOBODY, || {
        let task: TaskView = daemon.task(Id(2));
        assert_eq!((task.owner.as_str(), task.state, json!(task.spec.cpus)), ("bin", State::Failed, json!(2)));
        for path in ["tasks", "tasks/3", "jobs", "jobs/1", "events", "schedules", "export", "forecast", "status"] {
            let answer = daemon.get(&format!("/v1/{path}"));
            assert!(answer.status == 200 && !answer.text().contains("secret"), "{path}: {}", answer.text());
        }
        assert!(daemon.get("/v1/tasks?search=secret").ok::<TaskPage>().tasks.is_empty());
        assert_eq!(daemon.status().attention.failed, 0);
        for path in ["tasks/2?env=true", "tasks/2/log", "jobs/1/plan"] {
            daemon.get(&format!("/v1/{path}")).refused(403, "belongs to bin");
        }
        for operation in ["cancel", "retry", "hold", "release", "remove"] {
            daemon.post(&format!("/v1/tasks/2/{operation}"), json!({})).refused(403, "belongs to bin");
            daemon
                .post(&format!("/v1/{operation}"), json!({ "select": { "owner": "bin" }, "search": "s" }))
                .refused(403, "only bin");
            assert_eq!(daemon.post(&format!("/v1/{operation}"), json!({})).ok::<Altered>().tasks, 0);
        }
        daemon.post("/v1/tasks/2/edit", json!({ "command": "true" })).refused(403, "belongs to bin");
        daemon.send("DELETE /v1/schedules/secret?owner=bin", "").refused(403, "only bin");
        for path in ["drain", "resume", "stop", "import"] {
            daemon.post(&format!("/v1/{path}"), json!({})).refused(403, "only root");
        }
        assert!(fs::read(daemon.state.join("store/db")).is_err() && fs::read_dir(daemon.state.join("runner")).is_err());
    });
    assert_eq!(daemon.get("/v1/jobs/1").ok::<JobView>().name.as_deref(), Some("secret"));
    assert_eq!(daemon.get("/v1/schedules").ok::<Schedules>().schedules.len(), 1);
    assert_eq!(daemon.post("/v1/tasks/1/remove", json!({})).ok::<Altered>().tasks, 2);
}

#[test]
#[ignore = "needs root"]
fn one_users_connections_bodies_and_unread_streams_do_not_stop_another() {
    let daemon = shared();
    let _held = as_user(NOBODY, || {
        daemon.wait(&[daemon.sh("head -c 10M /dev/zero")]);
        let requests =
            ["GET /v1/tasks/1/log HTTP/1.0\r\n\r\n", "POST /v1/jobs HTTP/1.0\r\nContent-Length: 100000000\r\n\r\n{"];
        let open = |request: &str| {
            daemon.connect().and_then(|mut stream| stream.write_all(request.as_bytes()).map(|()| stream))
        };
        let mut held = Vec::from_iter(requests.iter().cycle().take(200).flat_map(|request| open(request)));
        until("it is refused", || {
            // A probe may have had the place of one of those.
            held.extend(open(requests[1]));
            let mut answer = String::new();
            open("GET /v1/status HTTP/1.0\r\n\r\n").ok()?.read_to_string(&mut answer).ok();
            answer.contains("nobody is at the limit of 125 connections").then_some(())
        });
        held
    });
    as_user(BIN, || {
        let job = daemon.submit(json!({ "tasks": [{ "command": "wc -c", "stdin": "x".repeat(1 << 20) }] }));
        daemon.wait(&[job]);
        assert_eq!(daemon.log(Id(job.0 + 1)), "1048576\n");
    });
}

#[test]
#[ignore = "needs root"]
fn a_user_keeps_their_name_while_the_user_database_is_away_or_hangs() {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
    let shell = |script: &str| assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success());
    shell("mount --make-rprivate /");
    let daemon = shared();
    let submit = || as_user(BIN, || daemon.add(json!({ "command": "true", "at": "1h", "key": "once" })));
    let (first, stand_in) = (submit(), daemon.folder.join("passwd").display().to_string());
    for make in ["touch", "mkfifo"] {
        shell(&format!("{make} {stand_in}; mount --bind {stand_in} /etc/passwd"));
        assert_eq!([submit(), submit()], [first; 2]);
        shell(&format!("umount --lazy /etc/passwd; rm {stand_in}"));
    }
}

#[test]
#[ignore = "needs root"]
fn nobody_can_make_the_task_of_another_lend_or_take_in_a_child() {
    let daemon = shared();
    let holder = daemon.add(json!({ "command": "echo $DULY_TREE > tree; sleep 999", "cpus": 2 }));
    let tree = daemon.until_lines("tree", 1).remove(0);
    let claiming = |path: &str, body: serde_json::Value| {
        let content_type = format!("application/json\r\nDuly-Waiter: {tree}");
        daemon.try_send(&format!("POST {path}"), &content_type, body.to_string().as_bytes()).unwrap()
    };
    let other = as_user(NOBODY, || {
        let other = claiming("/v1/tasks", json!({ "command": "true", "cwd": "/" })).ok::<TaskView>().id;
        claiming("/v1/wait", json!({ "ids": [other], "timeout": "500ms" }));
        daemon
            .post("/v1/wait", json!({ "ids": [holder], "pipes": { "outputs": [1] } }))
            .refused(403, "belongs to root");
        daemon.post("/v1/wait", json!({ "ids": [other], "timeout": "0s", "pipes": { "inputs": [1] } }));
        other
    });
    daemon.post("/v1/wait", json!({ "ids": [holder], "timeout": "200ms", "pipes": { "outputs": [1] } }));
    assert_eq!(daemon.task(other).state, State::Queued);

    // The same claim from the owner counts.
    assert_eq!(claiming("/v1/wait", json!({ "ids": [other] })).status, 200);
    assert_eq!((daemon.task(other).state, daemon.task(holder).state), (State::Succeeded, State::Running));
    let later = json!({ "command": "true", "at": "1h" });
    let later = as_user(NOBODY, || claiming("/v1/tasks", later).ok::<TaskView>().id);
    daemon.post(&format!("/v1/tasks/{holder}/cancel"), json!({}));
    daemon.finished(holder);
    assert_eq!(daemon.task(later).state, State::Waiting);
}
