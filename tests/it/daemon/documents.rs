//! The files that describe the daemon say what it does. `UPDATE_EXPECT=1 cargo test` rewrites the generated ones.

use duly::model::{JobSpec, Settings};
use expect_test::expect_file;
use serde_json::Value;

use crate::harness::Daemon;

const CONFIG: &str = include_str!("../../../config/duly.toml");

#[test]
fn the_api_description_is_current_and_the_manual_names_every_path() {
    let description: Value = Daemon::start("").get("/v1/openapi.json").ok();
    expect_file!["../../../docs/openapi.json"].assert_eq(&format!("{description:#}\n"));
    let manual = include_str!("../../../docs/api.md");
    for path in description["paths"].as_object().unwrap().keys() {
        let (start, last) = path.rsplit_once('/').unwrap();
        let is_named = |line: &str| line.contains(path) || line.contains(start) && line.contains(&format!("`/{last}`"));
        assert!(manual.lines().any(is_named), "docs/api.md lacks {path}");
    }
}

#[test]
fn every_call_has_an_id_of_its_own_and_job_files_are_described() {
    let description: Value = Daemon::start("").get("/v1/openapi.json").ok();
    let mut ids = std::collections::HashSet::new();
    for call in description["paths"].as_object().unwrap().values().flat_map(|path| path.as_object().unwrap().values()) {
        assert!(call["operationId"].as_str().is_some_and(|id| ids.insert(id)), "{call}");
    }
    for path in ["/v1/jobs", "/v1/plan", "/v1/schedules"] {
        let content = &description["paths"][path]["post"]["requestBody"]["content"];
        assert!(content["application/toml"].is_object() && content["application/json"].is_object(), "{path}");
    }
}

#[test]
fn the_schema_of_a_job_is_current() {
    expect_file!["../../../docs/job.schema.json"]
        .assert_eq(&format!("{:#}\n", schemars::schema_for!(JobSpec).as_value()));
}

#[test]
fn the_example_configuration_has_every_key_at_its_default() {
    assert_eq!(Settings::parse("duly.toml", CONFIG.as_bytes()), Ok(Settings::default()));

    // A line such as `#cpus = 8` shows a key that has no default to write down.
    let shown = CONFIG.lines().map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
    let everything = Vec::from_iter(shown).join("\n");
    Settings::parse("duly.toml", everything.as_bytes()).unwrap();
    let manual = include_str!("../../../docs/configuration.md");
    let written: toml::Value = toml::from_str(&everything).unwrap();
    for table in ["", "peak", "notify", "tiers.gold"] {
        let probe = if table.is_empty() { "'?' = 1".into() } else { format!("{table}.'?' = 1") };
        let complaint = Settings::parse("", probe.as_bytes()).unwrap_err();
        let known = complaint.split_once("expected ").unwrap().1.split_once(" (in").unwrap().0;
        let written = table.split_terminator('.').fold(&written, |outer, name| &outer[name]);
        for key in known.trim_start_matches("one of ").replace(" or", ",").split(", ") {
            assert!(written.get(key).is_some(), "config/duly.toml lacks {table}.{key}");
            assert!(manual.contains(key), "docs/configuration.md lacks {table}.{key}");
        }
    }
}
