//! What a task takes from the process that submits it, and what it does not.

use serde_json::json;

use super::shell::{Shell, check};
use crate::harness::Daemon;

/// `probe` prints a process's niceness, I/O priority, stack limit and file size limit.
fn with_probe() -> Shell {
    let shell = Shell::new();
    shell.write("probe", "echo $(nice) $(ionice) $(ulimit -s) $(ulimit -f) $(ulimit -Hf)");
    shell.write("limited", r#"ulimit -Ss 4000; ulimit -Sf 900000; exec nice -n 40 ionice -c3 "$@""#);
    shell.run("duly status");
    shell
}

#[test]
fn nice_ionice_and_ulimit_go_with_the_task_through_the_store_and_an_export() {
    with_probe().check(
        "$ sh limited duly run -- sh probe
         19 idle 4000 900000 unlimited
         $ sh limited duly add --at 1h -- sh probe && duly show 2 | grep limits
         2
         process_limits …ionice=idle, nice=19
         $ duly export > backup && duly cancel 2 && duly rm --all && duly import backup && crash && duly status
         …
         $ id=$(duly ls --state waiting | grep -o '^ *[0-9]\\+') && duly edit $id --at now > /dev/null 2>&1 && duly wait $id && duly logs $id
         19 idle 4000 900000 unlimited",
    );
}

#[test]
fn a_task_is_pinned_to_its_submitters_cpus() {
    check(
        r#"$ duly status > /dev/null
           $ cpu=$(taskset -cp $$ | grep -o '[0-9]*$') && [ "$(taskset -c $cpu duly run -c 'taskset -cp $$' | sed 's/.*: //')" = $cpu ]"#,
    );
}

#[test]
fn limits_stay_within_the_runners_and_are_checked() {
    let shell = Shell::new();
    let job =
        |limits: &str| format!("[[tasks]]\ncommand = 'echo $(ulimit -n) $(ulimit -Hn)'\nprocess_limits = {limits}");
    shell.write("much.toml", job("{ affinity = '1000', ulimit = { nofile = 'unlimited' } }"));
    shell.write("wrong.toml", job("{ nice = 20 }"));
    shell.check(
        "$ duly submit --wait much.toml > /dev/null && set -- $(duly logs 2) && [ $1 = $2 ]
         $ ! duly submit wrong.toml
         …has a `process_limits.nice` above 19",
    );
}

#[test]
fn a_schedule_carries_no_limits() {
    with_probe().check(
        "$ sh limited duly schedule add probe @yearly -- sh probe > /dev/null 2>&1 && duly export | grep -c limits || true
         0
         $ duly export | grep -c @yearly
         1",
    );
}

#[test]
fn pwd_names_the_tasks_folder_and_keeps_a_link_that_leads_there() {
    check(
        "$ mkdir -p real/sub && ln -s real link && cd link && export PWD && duly run -- printenv PWD
         /…/link
         $ cd link && export PWD && duly run --cwd sub -- printenv PWD
         /…/real/sub
         $ export PWD && duly run -- duly run --cwd real/sub -- printenv PWD
         /…/real/sub
         $ duly run -e PWD=stated -- printenv PWD
         stated",
    );
}

#[test]
fn a_task_sees_only_the_gpus_that_it_holds_and_nothing_of_the_task_that_added_it() {
    for gpus in ["2", "['0', '1']"] {
        let shell = Shell::new();
        shell.run(&format!("printf \"[resources]\\ngpu = {gpus}\\nseat = ['a']\\n\" >> .config/duly/duly.toml"));
        shell.write(
            "probe",
            r#"echo "[${CUDA_VISIBLE_DEVICES-all}] $CUDA_DEVICE_ORDER [$DULY_GPU$DULY_SEAT$DULY_KEY]""#,
        );
        shell.check(
            "$ duly run --needs gpu=2 -- sh probe
             [0,1] PCI_BUS_ID [0,1]
             $ CUDA_VISIBLE_DEVICES=1 duly run -- sh probe
             [] PCI_BUS_ID []
             $ duly run --key outer --needs gpu=1 --needs seat=1 -- duly add -- sh probe && duly wait 4 && duly logs 4
             4
             [] PCI_BUS_ID []",
        );
    }
}

#[test]
fn tasks_and_notify_commands_get_the_daemons_socket_and_no_variable_of_an_outer_task() {
    let daemon = Daemon::start("");
    let outer = json!({ "DULY_TREE": "1.1-1", "DULY_SOCKET": "/outer", "DULY_GPU": "0", "CUDA_VISIBLE_DEVICES": "0" });
    let id = daemon.add(json!({
        "command": "echo $DULY_SOCKET $DULY_GPU $CUDA_VISIBLE_DEVICES; exit 1", "base_env": outer,
        "notify": format!("echo $DULY_SOCKET > {}/told", daemon.folder.display()),
    }));
    let socket = daemon.socket.to_str().unwrap();
    assert_eq!(daemon.until_lines("told", 1), [socket]);
    assert_eq!(daemon.log(id).trim(), socket);
}
