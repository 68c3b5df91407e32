//! A node's own copy of the store, brought up to date from etcd.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, anyhow, ensure};
use etcd_client::GetOptions;
use tokio::task::spawn_blocking;

use super::{
    etcd::Etcd,
    journal::{Part, Snapshot, Table},
};
use crate::store::{self, Commit, Store, Writer};

/// How many keys of the log are read at once.
const KEYS: i64 = 128;
const PAGE: usize = 1 << 20;

pub struct Replica {
    pub store: Store,
    /// A node follows or leads, never both. The lock makes one wait for a write that the other had begun.
    writer: Arc<Mutex<Writer>>,
    etcd: Etcd,
}

impl Replica {
    pub fn new(writer: Writer, etcd: Etcd) -> Self {
        Self { store: writer.store().clone(), writer: Arc::new(writer.into()), etcd }
    }

    pub fn writer(&self) -> Arc<Mutex<Writer>> {
        self.writer.clone()
    }

    /// Empties the copy unless its last commit is also etcd's. After etcd has been restored from a backup, a copy may
    /// have commits that etcd lacks, or whose numbers have been given to others since. Two commits with the same number
    /// and the same term are one commit, and have the same commits before them.
    pub async fn discard_if_diverged(&self) -> Result<()> {
        let sequence = self.write(|writer| Ok(writer.sequence())).await?;
        if sequence > 0 {
            let agrees = match self.read_log(sequence - 1, Table::Log.key(sequence + 1, 0, 0)).await? {
                Some(last) => self.write(move |writer| writer.store().holds(&last.writes)).await?,
                None => {
                    let snapshot = Snapshot::latest(&self.etcd).await?;
                    (snapshot.sequence, snapshot.term) == (sequence, self.store.leader_term()?)
                }
            };
            if agrees {
                return Ok(());
            }
            log::info!("etcd does not have this node's last commit; loading the store from etcd again");
        }
        self.clear(0).await
    }

    /// Applies all that etcd has.
    pub async fn catch_up(&self) -> Result<()> {
        loop {
            let sequence = self.write(|writer| Ok(writer.sequence())).await?;
            if self.replay(sequence).await? {
                continue;
            }
            // Read after the log: if that has been cut, this is the snapshot that it was cut for, or a later one.
            let snapshot = Snapshot::latest(&self.etcd).await?;
            if snapshot.sequence <= sequence {
                return Ok(());
            }
            if !self.replay(sequence).await? {
                self.load(snapshot, sequence).await?;
            }
        }
    }

    /// Applies some of the commits that follow `sequence`, and says whether there were any.
    async fn replay(&self, sequence: u64) -> Result<bool> {
        let Some(commit) = self.read_log(sequence, Table::Log.end()).await? else { return Ok(false) };
        self.write(|writer| writer.apply(commit)).await.map(|()| true)
    }

    /// Some of the commits that follow `sequence` and come before the key `end`, as one.
    async fn read_log(&self, sequence: u64, end: String) -> Result<Option<Commit>> {
        let mut merged = Commit { sequence, writes: BTreeMap::new() };
        let (mut from, mut encoded) = (Table::Log.key(sequence + 1, 0, 0).into_bytes(), Vec::new());
        'reading: while merged.sequence == sequence {
            let answer = self.etcd.get(&from, GetOptions::new().with_range(end.as_str()).with_limit(KEYS)).await;
            for entry in answer.kvs() {
                let part: Part = postcard::from_bytes(entry.value()).context("the log in etcd is damaged")?;
                if part.sequence != merged.sequence + 1 {
                    break 'reading;
                }
                // What came before was left unfinished by a former leader.
                if part.first {
                    encoded.clear();
                }
                encoded.extend_from_slice(part.bytes);
                if part.last {
                    let commit: Commit = postcard::from_bytes(&encoded).context("the log in etcd is damaged")?;
                    merged.writes.extend(commit.writes);
                    merged.sequence = commit.sequence;
                }
            }
            let Some(last) = answer.kvs().last().filter(|_| answer.more()) else { break };
            from = [last.key(), &[0]].concat();
        }
        Ok(Some(merged).filter(|merged| merged.sequence > sequence))
    }

    /// Replaces the copy with a snapshot. Until the end it keeps its old `sequence`, after which the log has been
    /// cut, so a crash or a newer snapshot only makes the loading start again.
    async fn load(&self, snapshot: Snapshot, sequence: u64) -> Result<()> {
        log::info!("loading the cluster's snapshot, of {}", crate::model::Size(snapshot.bytes));
        self.clear(sequence).await?;
        for page in 0..snapshot.pages {
            let Some(entry) = self.etcd.get_one(&Table::Pages.key(snapshot.sequence, snapshot.epoch, page)).await
            else {
                ensure!(
                    Snapshot::latest(&self.etcd).await? != snapshot,
                    "the snapshot in etcd lacks its page {page}. Run `duly export` on a node that still works, or \
                     restore etcd from a backup"
                );
                return Ok(());
            };
            let writes = postcard::from_bytes(entry.value()).context("the snapshot in etcd is damaged")?;
            self.write(move |writer| writer.apply(Commit { sequence, writes })).await?;
        }
        self.write(move |writer| writer.apply(Commit { sequence: snapshot.sequence, writes: BTreeMap::new() })).await
    }

    async fn clear(&self, sequence: u64) -> Result<()> {
        let clear = move |writer: &mut Writer| {
            let mut after = None;
            loop {
                let mut writes = writer.store().page(after, PAGE)?;
                let Some((last, _)) = writes.last_key_value() else { return Ok(()) };
                after = Some(last.clone());
                writes.values_mut().for_each(|value| *value = None);
                writer.apply(Commit { sequence, writes })?;
            }
        };
        self.write(clear).await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Writer) -> store::Result<T> + Send + 'static,
    ) -> Result<T> {
        let writer = self.writer();
        let done = spawn_blocking(move || work(&mut writer.lock().expect("a panic ends the daemon"))).await?;
        done.map_err(|error| anyhow!(error.advice(self.store.folder())))
    }
}
