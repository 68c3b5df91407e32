//! Stores and exports that each released format left. `tests/fixtures/write` makes them.

use std::{fs, path::Path};

use duly::model::Id;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::Daemon;

const CONFIG: &str = "cpus = 4\nkeep = '36500d'\n[resources]\ngpu = 2";
const FIXTURES: [&str; 3] = ["format-1", "format-1-full", "format-2"];

fn read(fixture: &str, file: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture).join(file)).unwrap()
}

/// Gives the fixture's store to a daemon that is not running yet.
pub fn install(fixture: &str, daemon: &mut Daemon) {
    daemon.configure(CONFIG);
    daemon.setup += "\nexport TZ=UTC";
    fs::create_dir_all(daemon.state.join("store")).unwrap();
    for file in ["conf", "db", "format", "journal", "witness"] {
        fs::write(daemon.state.join("store").join(file), read(fixture, file)).unwrap();
    }
}

/// Whether `new` says all that `old` does. It may have more fields.
fn covers(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old.iter().all(|(field, old)| covers(&new[field], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| covers(new, old))
        }
        _ => new == old,
    }
}

#[track_caller]
pub fn assert_holds(daemon: &Daemon, path: &str, fixture: &str, file: &str) {
    let lines =
        |text: &[u8]| Vec::from_iter(serde_json::Deserializer::from_slice(text).into_iter().map(Result::unwrap));
    let (new, old): (Vec<Value>, _) = (lines(&daemon.get(path).body), lines(&read(fixture, file)));
    assert_eq!(new.len(), old.len());
    for (new, mut old) in new.into_iter().zip(old).filter(|(line, _)| line.get("duly_export").is_none()) {
        // Wall times are worked out from steady ones, and so depend on this machine's clock.
        old.get_mut("task").and_then(|task| task.as_object_mut()?.remove("since"));
        assert!(covers(&new, &old), "{new}\nlacks some of\n{old}");
    }
}

/// If this fails, a stored type has changed in a way that `store/values.rs` rules out.
#[test]
fn a_store_of_each_format_opens_whole_and_again_after_a_crash() {
    for fixture in FIXTURES {
        let mut daemon = Daemon::new("");
        install(fixture, &mut daemon);
        for _ in 0..2 {
            daemon.resume();
            assert_holds(&daemon, "/v1/export", fixture, "export.jsonl");
            assert_holds(&daemon, "/v1/events", fixture, "events.jsonl");
            assert!(daemon.status().drained);
            daemon.end(Signal::SIGKILL);
        }
        assert_eq!(daemon.read("state/store/format").trim(), duly::store::FORMAT.to_string());
    }
}

#[test]
fn an_export_of_each_format_is_imported_whole() {
    for fixture in FIXTURES {
        let daemon = Daemon::start(CONFIG);
        daemon.post("/v1/drain", json!({})).ok::<Value>();
        daemon.send("POST /v1/import", read(fixture, "export.jsonl")).ok::<Value>();
        assert_holds(&daemon, "/v1/export", fixture, "export.jsonl");
    }
}

#[test]
fn a_default_that_format_1_stored_for_pausable_is_unset_only_where_it_was_true() {
    let (mut stored, imported) = (Daemon::new(""), Daemon::start(CONFIG));
    install("format-1-full", &mut stored);
    stored.resume();
    imported.send("POST /v1/import", read("format-1-full", "export.jsonl")).ok::<Value>();
    for daemon in [stored, imported] {
        let [plain, locked, chosen, refused, scheduled] = [2, 3, 5, 6, 11].map(|id| daemon.task(Id(id)).spec.pausable);
        assert_eq!([plain, chosen], [None, Some(true)]);
        assert_eq!([locked, refused, scheduled], [Some(false); 3]);
    }
}

#[test]
fn work_goes_on_from_a_format_1_store() {
    let mut daemon = Daemon::new("");
    install("format-1-full", &mut daemon);
    daemon.resume();
    let again = daemon.post("/v1/tasks", json!({ "command": "other", "key": "the task" }));
    again.refused(409, "the key stands for");
    daemon.post("/v1/tasks/3/edit", json!({ "command": "true" })).ok::<Value>();
    daemon.post("/v1/tasks/3/retry", json!({})).ok::<Value>();
    daemon.post("/v1/tasks/13/edit", json!({ "command": "true", "at": "now" })).ok::<Value>();
    daemon.post("/v1/resume", json!({})).ok::<Value>();
    assert!(daemon.wait(&[Id(3), Id(13)]).tasks.all_succeeded());
    daemon.restart(Signal::SIGKILL);
    assert_eq!((daemon.finished(Id(4)).attempts.len(), daemon.task(Id(3)).attempts.len()), (1, 3));
    assert_eq!(daemon.sh("true"), Id(16));
}
