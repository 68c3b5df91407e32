//! The process around the scheduler: it feeds it events, stores what it decides, and only then acts on that.
//!
//! One thread runs the loop, the HTTP server and the link to the runner; another writes the store; large requests and
//! reads of the store borrow more.

#[cfg(feature = "cluster")]
mod cluster;
mod event_loop;
mod events;
mod http;
mod metrics;
mod process;
pub mod restore;
mod runners;
mod storage;

use std::{env, sync::Arc, time::Duration as StdDuration};

use anyhow::{Result, anyhow};
use nix::sys::stat::{Mode, umask};

#[cfg(feature = "cluster")]
pub use self::cluster::certificates::make as make_certificates;
pub use self::process::{is_using, logging, options::Options};
use self::{
    event_loop::{Command, Core, clock::Alarm, committer, mailbox::Mailbox, run},
    http::{App, Backup, Role, Scrapes},
    process::{Process, service},
    runners::link,
    storage::StorageBudget,
};
use crate::model::Node;

pub fn main(options: Options) -> Result<()> {
    logging::start();
    service::limit_spare_memory();
    let options = options.absolute()?;
    if options.check {
        return options.settings().map(drop);
    }
    env::set_current_dir("/")?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let inherited = service::inherited_socket()?;
    let result = runtime.block_on(async {
        let process = Process::new(options, inherited)?;
        match process.settings.cluster.clone() {
            None => serve_alone(process).await,
            #[cfg(feature = "cluster")]
            Some(cluster) => cluster::serve(process, cluster).await,
            #[cfg(not(feature = "cluster"))]
            Some(_) => Err(anyhow!("the configuration has [cluster], and this duly was built without that feature")),
        }
    });
    runtime.shutdown_background();
    result
}

async fn serve_alone(mut process: Process) -> Result<()> {
    let folder = process.store_folder()?;
    let advise = |error: crate::store::Error| anyhow!(error.advice(&folder));

    let mut writer = service::open_store(&folder, &process.socket)?;
    let (storage, (mailbox, commands)) = (StorageBudget::new(writer.store().clone(), None), Mailbox::new());
    let backup = Arc::new(Backup::default());
    let app = Arc::new(App::new(mailbox.clone(), storage.clone(), Role::Alone(backup.clone())));
    let commit = move |entries| writer.apply(writer.resolve(entries)?).inspect(|()| backup.changed.notify_one());
    let batches = committer::start(commit, mailbox.clone())?;
    let mut core = Core::recover(storage, batches, process.settings.clone(), app.user.clone()).map_err(advise)?;
    service::return_memory();
    let counts = core.queries().counts();

    let router = http::router(app.clone());
    let scrapes = Scrapes::start(router.clone(), process.settings.metrics).await;
    let listener = process.listen()?;
    let (runner, own_runner, descriptors) = process.runner()?;
    core.handle(Command::SetNode { node: Node::local(), address: runner.clone(), offer: None, allowed: None });
    tokio::spawn(link::maintain(Node::local(), runner, 0, own_runner, mailbox.clone()));
    let (stops, reloads, socket) = (app.clone(), mailbox.clone(), process.socket.clone());
    let configure = move |settings| reloads.send(Command::Configure(settings));
    process.on_signals(scrapes, move || _ = tokio::spawn(stops.clone().stop()), configure)?;
    let serve = tokio::spawn(async move {
        await_runner(&mailbox).await;
        http::restore(&app).await?;
        tokio::spawn(http::keep_backup_fresh(app));
        service::announce(&socket, &format!("with {counts}"));
        http::serve(listener, router, descriptors).await;
        anyhow::Ok(())
    });

    let core = tokio::select! {
        ended = tokio::spawn(run(core, commands, Alarm::new()?)) => ended??.map_err(advise)?,
        Ok(Err(error)) = serve => return Err(error),
    };
    process.finish().await;
    log::info!("stopped, with {}", core.queries().counts());
    // Taking a million tasks apart would only delay the next daemon.
    std::mem::forget(core);
    Ok(())
}

/// Until a runner has said hello there are no budgets to check a submission against, so clients wait a little.
async fn await_runner(mailbox: &Mailbox) {
    let connected = async {
        while mailbox.ask(|core| Ok(core.runners.sessions().next().is_none())).await == Ok(true) {
            tokio::time::sleep(StdDuration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(StdDuration::from_secs(10), connected).await.ok();
}
