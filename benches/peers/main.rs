//! duly beside other queues, each with two slots, against its targets: `cargo bench --bench peers [-- GROUP…]`.

mod backlog;
mod dispatch;
mod footprint;
mod intake;
mod others;
#[path = "../rig/mod.rs"]
mod rig;

const GROUPS: &[(&str, fn())] = &[
    ("tasks", dispatch::tasks),
    ("add", dispatch::add),
    ("start", dispatch::start),
    ("chain", dispatch::chain),
    ("submissions", intake::singly),
    ("jobs", intake::in_jobs),
    ("backlog", backlog::all),
    ("memory", footprint::queued),
    ("idle", footprint::idle),
    ("output", footprint::output),
];

fn main() {
    let groups = rig::chosen(GROUPS);
    rig::describe_machine();
    rig::table::heading();
    groups.for_each(|(_, measure)| measure());
    let missing: Vec<_> = others::PROGRAMS.into_iter().filter(|name| rig::process::find(name).is_none()).collect();
    if !missing.is_empty() {
        println!("\nMissing from PATH, and so not measured: {}.", missing.join(", "));
    }
}
