//! From a stored task to what its runner is told.

use crate::{
    model::{Attempt, Raw, Settings, Task},
    protocol::runner::Launch,
};

pub fn launch(Task { outline, body }: Task, Attempt { id, placement, .. }: &Attempt, settings: &Settings) -> Launch {
    let mut env = Vec::new();
    let mut set = |name: &str, value: String| env.push((name.into(), Raw(value.into())));
    set("DULY_TASK_ID", id.task.to_string());
    set("DULY_ATTEMPT", id.number.to_string());
    set("DULY_CPUS", placement.cpus.to_string());
    if let Some(key) = body.key {
        set("DULY_KEY", key);
    }
    for (resource, items) in &placement.items {
        set(&format!("DULY_{}", resource.to_ascii_uppercase().replace('-', "_")), items.join(","));
        if resource == "gpu" {
            set("CUDA_VISIBLE_DEVICES", items.join(","));
        }
    }
    Launch {
        attempt: *id,
        owner: outline.owner,
        argv: body.command.argv().into_owned(),
        cwd: body.cwd,
        umask: body.umask,
        base_env: body.base_env,
        env,
        stdin: body.stdin,
        own_env: body.env,
        shared: [None; 3],
        cpus: placement.cpus,
        memory_limit: outline.terms.memory,
        cap: outline.terms.cap,
        kill_grace: body.kill_grace,
        leftovers: body.leftovers,
        log_limit: settings.log_limit,
        attached: body.attached,
        submitted: outline.submitted.wall,
    }
}
