//! `duly restore`: setting a damaged store aside, so that the next daemon starts from its backup.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::process::service;
use crate::{model::WallTime, protocol::paths, store::EXPORT};

/// Returns where the damaged store now is. It only renames, so root can do it for the system's daemon.
pub fn set_aside(state: &Path) -> Result<PathBuf> {
    let (store, restoring) = (state.join("store"), paths::restoring(state));
    let export = store.join(EXPORT);
    ensure!(store.exists() && (export.exists() || restoring.exists()), "there is no backup at {}", export.display());
    let socket = if state == Path::new("/var/lib/duly") { paths::SYSTEM_SOCKET.into() } else { paths::socket(state) };
    let _lock = service::take_store(&store, &socket)?;
    let aside = state.join(format!("store.damaged-{}", WallTime::now().local().format("%Y%m%dT%H%M%S")));
    // In this order, a crash in between leaves a store that is still refused, and never an empty one.
    for (from, to) in [(&export, &restoring), (&store, &aside)].into_iter().filter(|(from, _)| from.exists()) {
        let moved = fs::rename(from, to).and_then(|()| File::open(state)?.sync_all());
        moved.with_context(|| format!("cannot move {}", from.display()))?;
    }
    Ok(aside)
}
