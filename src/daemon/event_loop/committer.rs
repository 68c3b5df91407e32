//! The thread that writes. Whatever reaches it while it syncs one commit goes into the next.

use std::{io, iter, sync::mpsc, thread, time::Instant};

use super::{Command, mailbox::Mailbox};
use crate::{store, store::Update};

/// Entries that are stored together. Batches are numbered from 1 in each life of the daemon.
pub struct Batch {
    pub number: u64,
    pub entries: Vec<Update>,
}

/// The number of the last batch that is durable and the seconds that its commit took, or why there will be no more.
pub type Committed = store::Result<(u64, f64)>;

/// `commit` returns once the entries are durable.
pub fn start(
    mut commit: impl FnMut(Vec<Update>) -> store::Result<()> + Send + 'static,
    mailbox: Mailbox,
) -> io::Result<mpsc::Sender<Batch>> {
    let report = move |committed: Committed| mailbox.send(Command::Committed(committed));
    let (sender, batches) = mpsc::channel::<Batch>();
    thread::Builder::new().name("writer".into()).spawn(move || {
        while let Ok(first) = batches.recv() {
            let began = Instant::now();
            let group: Vec<_> = iter::once(first).chain(batches.try_iter()).collect();
            let last = group[group.len() - 1].number;
            match commit(group.into_iter().flat_map(|batch| batch.entries).collect()) {
                Ok(()) => report(Ok((last, began.elapsed().as_secs_f64()))),
                Err(error) => return report(Err(error)),
            }
        }
    })?;
    Ok(sender)
}
