//! The export that the daemon keeps in case its store is damaged, and going on from it after `duly restore`.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use http_body_util::BodyExt;
use tokio::{
    sync::{Mutex, Notify},
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{App, Role, call::Call, export, import};
use crate::{
    daemon::process::service,
    model::Size,
    protocol::paths,
    store::{EXPORT, Store},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
/// The pause after an export grows with its size, so that exports write no more than this on average.
const BYTES_A_SECOND: u64 = 20 << 10;
/// How long a daemon that is stopping spends on a last export.
const LAST_EXPORT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Backup {
    /// Rung at each commit.
    pub changed: Notify,
    /// The commit that the export is of. It is locked while one is being written.
    exported: Mutex<Option<u64>>,
}

/// Writes a new export a while after each change.
pub async fn keep_fresh(app: Arc<App>) {
    let Role::Alone(backup) = &app.role else { return };
    loop {
        backup.changed.notified().await;
        sleep(Duration::from_secs(last_size(&app.store).0 / BYTES_A_SECOND).max(SHORTEST_PAUSE)).await;
        refresh(&app, backup).await;
    }
}

/// Before the daemon stops.
pub async fn finish(app: &Arc<App>) {
    if let Role::Alone(backup) = &app.role {
        timeout(LAST_EXPORT, refresh(app, backup)).await.ok();
    }
}

async fn refresh(app: &Arc<App>, backup: &Backup) {
    let mut exported = backup.exported.lock().await;
    let sequence = app.store.sequence().ok();
    if *exported != sequence {
        match write(app).await {
            Ok(()) => *exported = sequence,
            Err(error) => log::warn!("cannot renew the backup in {}: {error:#}", app.store.folder().display()),
        }
        spawn_blocking(service::return_memory);
    }
}

fn last_size(store: &Store) -> Size {
    Size(fs::metadata(store.folder().join(EXPORT)).map_or(0, |file| file.len()))
}

/// A file that is removed unless it has been renamed.
struct PartialFile(PathBuf);

impl Drop for PartialFile {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

async fn write(app: &Arc<App>) -> Result<()> {
    let path = app.store.folder().join(EXPORT);
    let partial = PartialFile(path.with_extension("new"));
    let file = Arc::new(File::create(&partial.0)?);
    let mut lines = export::respond(Call::own(app, Body::empty()), true).await?.into_body();
    while let Some(frame) = lines.frame().await {
        let (piece, file, store) = (frame?.into_data().unwrap_or_default(), file.clone(), app.store.clone());
        let append = move || {
            ensure!(store.space()?.spare > Size(piece.len() as u64), "the disk is nearly full");
            Ok((&*file).write_all(&piece)?)
        };
        spawn_blocking(append).await??;
    }
    spawn_blocking(move || file.sync_all()).await??;
    Ok(fs::rename(&partial.0, path)?)
}

/// Imports the export that `duly restore` has left, if any. After a crash half way, the next daemon adds the rest.
pub async fn restore(app: &Arc<App>) -> Result<()> {
    let path = paths::restoring(app.store.folder().parent().expect("a store is in a state folder"));
    let import = async {
        let lines = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            read => read?,
        };
        import::import(Call::own(app, lines.into())).await.map_err(io::Error::other)?;
        log::info!("restored the backup; `duly ls --state held` lists the tasks that may have run since it was made");
        // It is the new store's backup until that has one of its own.
        fs::rename(&path, app.store.folder().join(EXPORT))?;
        File::open(path.with_file_name("."))?.sync_all()
    };
    import.await.with_context(|| format!("cannot restore {}; to start without it, move it away", path.display()))
}
