//! A node's own copy of the store, brought up to date from etcd.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::ErrorKind,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, anyhow, ensure};
use etcd_client::{GetOptions, TxnOp};
use tokio::task::spawn_blocking;

use super::{
    etcd::Etcd,
    journal::{Part, Snapshot, Table, stored_size},
};
use crate::store::{self, Commit, FORMAT, Store, Writer};

/// The store's format and a number drawn when the cluster began.
const IDENTITY: &str = "duly/identity";
/// How many keys of the log are read at once.
const KEYS: i64 = 128;
const PAGE: usize = 1 << 20;

pub struct Replica {
    pub store: Store,
    /// The lock is never contended: a node follows or leads. It lets either be dropped in the middle of a write.
    writer: Arc<Mutex<Writer>>,
    etcd: Etcd,
    /// The sequence and stored size of each batch of the log that was read since the last snapshot.
    sizes: BTreeMap<u64, u64>,
}

impl Replica {
    pub fn new(writer: Writer, etcd: Etcd) -> Self {
        Self { store: writer.store().clone(), writer: Arc::new(writer.into()), etcd, sizes: BTreeMap::new() }
    }

    pub fn writer(&self) -> Arc<Mutex<Writer>> {
        self.writer.clone()
    }

    /// Refuses an etcd that holds another cluster than the one that this is a copy of.
    pub async fn check_identity(&self) -> Result<()> {
        let drawn = format!("{FORMAT} {:016x}", fastrand::u64(..));
        let (folder, path) = (self.store.folder(), self.store.folder().join("cluster"));
        let ours = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        if ours.is_empty() {
            self.etcd.unless_present(IDENTITY, TxnOp::put(IDENTITY, drawn, None)).await;
        }
        let answer = self.etcd.get(IDENTITY.as_bytes(), GetOptions::new()).await;
        let theirs = answer.kvs().first().map_or(&[][..], |entry| entry.value());
        ensure!(
            ours.is_empty() || ours == theirs,
            "{} is a copy of a cluster that this etcd does not hold. Check `cluster.etcd`; to join what is there \
             instead, give the daemon an empty state folder",
            folder.display()
        );
        let format = format!("{FORMAT} ");
        ensure!(theirs.starts_with(format.as_bytes()), "the cluster's store has another format than this duly knows");
        if ours.is_empty() {
            fs::write(&path, theirs)?;
            File::open(&path)?.sync_all()?;
        }
        Ok(())
    }

    /// Applies all that etcd has. Returns its snapshot, and about how large its log has grown since.
    pub async fn catch_up(&mut self) -> Result<(Snapshot, u64)> {
        loop {
            let sequence = self.write(|writer| Ok(writer.sequence())).await?;
            if self.replay(sequence).await? {
                continue;
            }
            // Read after the log: if that has been cut, this is the snapshot that it was cut for, or a later one.
            let snapshot = Snapshot::latest(&self.etcd).await?;
            if snapshot.sequence <= sequence {
                self.sizes = self.sizes.split_off(&(snapshot.sequence + 1));
                return Ok((snapshot, self.sizes.values().sum()));
            }
            if !self.replay(sequence).await? {
                self.load(snapshot, sequence).await?;
            }
        }
    }

    /// Applies, as one, some of the commits that follow `sequence`, and says whether there were any.
    async fn replay(&mut self, sequence: u64) -> Result<bool> {
        let mut merged = Commit { sequence, writes: BTreeMap::new() };
        let (mut from, mut encoded, mut size) = (Table::Log.key(sequence + 1, 0, 0).into_bytes(), Vec::new(), 0);
        'reading: while merged.sequence == sequence {
            let answer = self.etcd.get(&from, GetOptions::new().with_range(Table::Log.end()).with_limit(KEYS)).await;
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
                size += stored_size(entry.value());
                if part.last {
                    let commit: Commit = postcard::from_bytes(&encoded).context("the log in etcd is damaged")?;
                    merged.writes.extend(commit.writes);
                    merged.sequence = commit.sequence;
                }
            }
            let Some(last) = answer.kvs().last().filter(|_| answer.more()) else { break };
            from = [last.key(), &[0]].concat();
        }
        if merged.sequence == sequence {
            return Ok(false);
        }
        self.sizes.insert(merged.sequence, size);
        self.write(|writer| writer.apply(merged)).await.map(|()| true)
    }

    /// Replaces the copy with a snapshot. Until the end it keeps its old `sequence`, after which the log has been
    /// cut, so a crash or a newer snapshot only makes the loading start again.
    async fn load(&mut self, snapshot: Snapshot, sequence: u64) -> Result<()> {
        log::info!("loading the cluster's snapshot, of {}", crate::model::Size(snapshot.bytes));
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
        self.write(clear).await?;
        for page in 0..snapshot.pages {
            let key = Table::Pages.key(snapshot.sequence, snapshot.epoch, page);
            let answer = self.etcd.get(key.as_bytes(), GetOptions::new()).await;
            let Some(entry) = answer.kvs().first() else { return Ok(()) };
            let writes = postcard::from_bytes(entry.value()).context("the snapshot in etcd is damaged")?;
            self.write(move |writer| writer.apply(Commit { sequence, writes })).await?;
        }
        self.write(move |writer| writer.apply(Commit { sequence: snapshot.sequence, writes: BTreeMap::new() })).await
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
