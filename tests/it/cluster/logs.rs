use std::{
    io::Read,
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;
use serde_json::json;

use super::rig::{Cluster, NAMES};
use crate::harness::{Process, binary, gate};

#[test]
#[ignore = "needs etcd"]
fn a_log_whose_node_restarts_is_read_whole_or_fails() {
    const SIZE: usize = 100_000_000;
    let mut cluster = Cluster::small(2);
    let api = cluster.api(0);
    let large = api.finished(api.add(json!({ "command": format!("head -c {SIZE} /dev/zero"), "node": NAMES[1] }))).id;
    let slow = api.add(json!({ "command": format!("echo one; {}; echo two", gate("go")), "node": NAMES[1] }));
    let logs = |arguments: [&str; 2]| {
        let mut command = Command::new(binary());
        command.arg("--socket").arg(&api.socket).arg("logs").args(arguments);
        let mut reader = Process(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        reader.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        reader
    };
    let readers = [logs(["--stdout", &large.to_string()]), logs(["--follow", &slow.to_string()])];
    cluster.nodes[1].restart(Signal::SIGTERM);
    api.write("go", "");
    let [large, slow] = readers.map(|mut reader| {
        let mut rest = Vec::new();
        reader.0.stdout.take().unwrap().read_to_end(&mut rest).unwrap();
        (1 + rest.len(), reader.0.wait().unwrap().success())
    });
    assert_eq!(large.1, large.0 == SIZE);
    assert_eq!(slow, ("one\ntwo\n".len(), true));
}
