//! The thread that writes. Whatever reaches it while it syncs one commit goes into the next.

use std::{io, iter, sync::mpsc, thread, time::Instant};

use crate::store::{self, Entry, Writer};

/// Entries that are stored together. Batches are numbered from 1 in each life of the daemon.
pub struct Batch {
    pub number: u64,
    pub entries: Vec<Entry>,
}

/// The number of the last batch that is durable and the seconds that its commit took, or why there will be no more.
pub type Committed = store::Result<(u64, f64)>;

pub fn start(mut writer: Writer, report: impl Fn(Committed) + Send + 'static) -> io::Result<mpsc::Sender<Batch>> {
    let (sender, batches) = mpsc::channel::<Batch>();
    thread::Builder::new().name("writer".into()).spawn(move || {
        while let Ok(first) = batches.recv() {
            let began = Instant::now();
            let group: Vec<_> = iter::once(first).chain(batches.try_iter()).collect();
            let last = group[group.len() - 1].number;
            let commit = writer.resolve(group.into_iter().flat_map(|batch| batch.entries));
            match commit.and_then(|commit| writer.apply(commit)) {
                Ok(()) => report(Ok((last, began.elapsed().as_secs_f64()))),
                Err(error) => return report(Err(error)),
            }
        }
    })?;
    Ok(sender)
}
