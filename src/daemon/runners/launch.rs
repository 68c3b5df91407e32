//! From a stored task to what its runner is told.

use std::collections::BTreeMap;

use crate::{
    model::{Attempt, Duration, Env, GPU, ProcessLimits, Raw, Resource, Settings, Task},
    protocol::runner::Launch,
};

/// `resources` are those of the attempt's node.
pub fn launch(
    Task { header, exec }: Task,
    Attempt { id, placement, .. }: &Attempt,
    resources: &BTreeMap<String, Resource>,
    settings: &Settings,
) -> Launch {
    let mut env = Vec::new();
    let mut set = |name: &str, value: String| env.push((name.into(), Raw(value.into())));
    set("DULY_TASK_ID", id.task.to_string());
    set("DULY_ATTEMPT", id.number.to_string());
    set("DULY_CPUS", placement.cpus.to_string());
    if let Some(key) = exec.key {
        set("DULY_KEY", key);
    }
    for (resource, items) in &placement.items {
        set(&format!("DULY_{}", resource.to_ascii_uppercase().replace('-', "_")), items.join(","));
    }
    let gpus = placement.items.iter().find(|(resource, _)| resource == GPU).map(|(_, items)| items.join(","));
    if let Some(gpus) = gpus.or_else(|| resources.contains_key(GPU).then(String::new)) {
        set("DULY_GPU", gpus.clone());
        set("CUDA_VISIBLE_DEVICES", gpus);
        // Otherwise CUDA puts the fastest GPU first, and its numbers differ from those of nvidia-smi.
        set("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into());
    }
    let mut limits = exec.process_limits.map(|limits| ProcessLimits::clone(&limits)).unwrap_or_default();
    limits.affinity.take_if(|_| limits.affinity_node.as_ref().is_some_and(|node| *node != placement.node));
    Launch {
        attempt: *id,
        owner: header.owner,
        argv: exec.command.argv().into_owned(),
        cwd: exec.cwd,
        umask: exec.umask,
        base_env: exec.base_env.map(Env::without_task_variables),
        env,
        stdin: exec.stdin,
        own_env: exec.env,
        shared: [None; 3],
        cpus: placement.cpus,
        memory_limit: header.requirements.memory,
        pausable: header.requirements.pausable != Some(false) && settings.max_pause != Some(Duration::ZERO),
        cap: header.requirements.cap,
        kill_grace: exec.kill_grace,
        leftovers: exec.leftovers,
        log_limit: settings.log_limit,
        attached: exec.attached,
        limits,
        submitted: header.submitted.wall,
    }
}
