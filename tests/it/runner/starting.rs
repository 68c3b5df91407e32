use std::{fs, os::unix::fs::PermissionsExt};

use duly::{
    model::{Duration, Env, Outcome},
    protocol::runner::{Launch, Notification, Report, Request},
};
use nix::unistd::geteuid;

use super::rig::Rig;

#[test]
fn arguments_input_and_status_arrive_exactly() {
    let mut rig = Rig::start();
    let launch = rig.launch(&["printf", "[%s]", "a b", "", "$HOME"]);
    assert_eq!(rig.run(launch).1, "[a b][][$HOME]");

    let launch =
        Launch { stdin: Some(b"payload".to_vec().into()), umask: Some(0o027), ..rig.shell("cat; umask; exit 7") };
    let (end, output) = rig.run(launch);
    assert_eq!((end.outcome, end.exit_code, output.as_str()), (Outcome::Exit, Some(7), "payload0027\n"));

    let launch = rig.shell("kill -USR1 $$");
    let (end, _) = rig.run(launch);
    assert_eq!((end.outcome, end.exit_code, end.signal), (Outcome::Signal, None, Some(libc::SIGUSR1)));
}

#[test]
fn a_task_inherits_nothing_from_the_runner() {
    let mut rig = Rig::start_after("export A=1; trap '' INT QUIT; ulimit -Sn 200; exec 7</dev/null");
    let base = Env::new([("B".into(), "2".into()), ("C".into(), "under".into())].into()).unwrap();
    let launch = Launch { base_env: Some(base), env: vec![("C".into(), "over".into())], ..rig.launch(&["env"]) };
    let output = rig.run(launch).1;
    assert_eq!(Vec::from_iter(output.lines().filter(|line| !line.starts_with("DULY_"))), ["B=2", "C=over"]);

    let launch = rig.launch(&["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]);
    assert_eq!(rig.run(launch).1, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    let launch = rig.shell("ulimit -n; ls /proc/$$/fd; [ $(cut -d' ' -f6 /proc/$$/stat) = $$ ] && echo leader");
    assert_eq!(rig.run(launch).1, "200\n0\n1\n2\nleader\n");
}

#[test]
fn a_failure_to_start_names_its_cause() {
    let mut rig = Rig::start();
    fs::write(rig.path("plain"), "").unwrap();
    let cases = [
        ("no-such-program", None, 127, "\"no-such-program\" was not found on the task's PATH"),
        ("make && make test", None, 127, "pass it with -c"),
        ("./plain", None, 126, "cannot run \"./plain\": permission denied"),
        ("true", Some("/no/such/folder"), 126, "cannot enter the folder \"/no/such/folder\": no such file"),
    ];
    for (program, cwd, exit_code, message) in cases {
        let mut launch = rig.launch(&[program]);
        launch.cwd = cwd.map(Into::into).or(launch.cwd);
        let (end, _) = rig.run(launch);
        assert_eq!((end.outcome, end.exit_code), (Outcome::Spawn, Some(exit_code)));
        assert!(end.message.as_ref().unwrap().contains(message), "{end:?}");
    }
}

#[test]
fn short_of_descriptors_tasks_wait_and_lose_no_output() {
    let mut rig = Rig::start_after("ulimit -n 40");
    let attempts: Vec<_> = (0..40).map(|_| rig.begin_shell("echo a; sleep 0.05; echo b", |_| {})).collect();
    for attempt in attempts {
        let end = rig.end(attempt);
        assert_eq!((end.outcome, end.output.0, end.dropped.0), (Outcome::Success, 4, 0), "{end:?}");
    }
}

#[test]
fn only_root_runs_another_users_task_and_then_as_that_user() {
    let mut rig = Rig::start();
    fs::set_permissions(rig.folder.path(), fs::Permissions::from_mode(0o700)).unwrap();
    let script = "id -u; id -G; grep -E '^Cap(Prm|Eff|Amb)' /proc/self/status | cut -f2 | uniq >/dev/stdout";
    let launch = Launch { owner: "54321".into(), cwd: None, ..rig.shell(script) };
    let (end, output) = rig.run(launch);
    if !geteuid().is_root() {
        return assert!(end.message.unwrap().contains("only a runner that is root"));
    }
    assert_eq!(output, "54321\n65534\n0000000000000000\n");
    let launch = Launch { owner: "54321".into(), ..rig.shell("true") };
    assert!(rig.run(launch).0.message.unwrap().contains("permission denied"), "root's folder is closed to them");
}

#[test]
fn a_notify_command_gets_its_event_and_a_time_limit() {
    let mut rig = Rig::start();
    let mut notify = |command: &str, time_limit| {
        let (user, env) = (geteuid().to_string().as_str().into(), vec![("DULY_SUMMARY".into(), "late".into())]);
        let notification =
            Notification { number: 9, user, command: command.into(), env, stdin: "{}".into(), time_limit };
        rig.send(Request::Notify(Box::new(notification)));
        rig.report(
            |report| if let Report::Notified { number: 9, result } = report { Some(result.clone()) } else { None },
        )
    };
    assert_eq!(notify("true", Duration::HOUR), Ok(()));
    let failed = notify("cat; echo $DULY_SUMMARY; exit 3", Duration::HOUR);
    assert_eq!(failed.unwrap_err(), "the notify command exited with status 3: {}late");
    assert!(notify("sleep 999", Duration::MILLISECOND).unwrap_err().contains("time limit"));
}
