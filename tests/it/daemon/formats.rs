//! Stores and exports that each released format left. `tests/fixtures/write` makes them.

use std::{fs, path::Path};

use duly::model::Id;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::Daemon;

fn read(fixture: &str, file: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture).join(file)).unwrap()
}

/// Gives the fixture's store to a daemon that is not running yet.
pub fn install(fixture: &str, daemon: &mut Daemon) {
    daemon.configure("keep = '36500d'");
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
    for fixture in (1..=1).map(|format| format!("format-{format}")) {
        let mut daemon = Daemon::new("");
        install(&fixture, &mut daemon);
        for _ in 0..2 {
            daemon.resume();
            assert_holds(&daemon, "/v1/export", &fixture, "export.jsonl");
            assert_holds(&daemon, "/v1/events", &fixture, "events.jsonl");
            assert!(daemon.status().drained);
            daemon.end(Signal::SIGKILL);
        }
        assert_eq!(daemon.read("state/store/format").trim(), duly::store::FORMAT.to_string());
    }
}

#[test]
fn an_export_of_each_format_is_imported_whole() {
    for fixture in (1..=1).map(|format| format!("format-{format}")) {
        let daemon = Daemon::start("keep = '36500d'");
        daemon.send("POST /v1/import", read(&fixture, "export.jsonl")).ok::<Value>();
        assert_holds(&daemon, "/v1/export", &fixture, "export.jsonl");
    }
}

#[test]
fn a_default_that_format_1_stored_for_pausable_is_unset_only_where_it_was_true() {
    let (mut stored, imported) = (Daemon::new(""), Daemon::start("keep = '36500d'"));
    install("format-1", &mut stored);
    stored.resume();
    imported.send("POST /v1/import", read("format-1", "export.jsonl")).ok::<Value>();
    for daemon in [stored, imported] {
        let (plain, locked) = (daemon.task(Id(2)), daemon.task(Id(3)));
        assert_eq!([plain.spec.pausable, locked.spec.pausable], [None, Some(false)]);
    }
}
