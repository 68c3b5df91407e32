//! The leader's side of the store in etcd: a log of commits, and a snapshot that lets the log be cut.
//!
//! A commit of any size is one entry of the log, in as many parts as it takes, and counts once its last part is in.
//! A snapshot is read from the leader's copy while commits go on. That is sound because writes set whole keys:
//! replaying the log from where the reading began mends whatever it caught half way.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use etcd_client::{Client, DeleteOptions, Error, GetOptions, TxnOp};
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, task::spawn_blocking, time::sleep};

use super::etcd::Etcd;
use crate::{
    model::Size,
    store::{Commit, Store},
};

/// Under etcd's limit of 1.5 MiB for a request.
const PART: usize = 1 << 20;
/// What etcd spends on a key besides its value.
const OVERHEAD: usize = 256;
/// The time that other nodes get to read the log before it is cut, and the least between two snapshots.
const GRACE: Duration = Duration::from_secs(2);

pub const SNAPSHOT: &str = "duly/snapshot";

/// Keys sort by sequence, then by the epoch of the leader that wrote them, then by part.
#[derive(Clone, Copy)]
pub enum Table {
    Log,
    Pages,
}

impl Table {
    pub fn key(self, sequence: u64, epoch: i64, part: u32) -> String {
        format!("duly/{}/{sequence:020}/{epoch:020}/{part:010}", ["log", "pages"][self as usize])
    }

    pub fn end(self) -> String {
        self.key(u64::MAX, 0, 0)
    }

    fn delete(self, from: String, to: String) -> TxnOp {
        TxnOp::delete(from, Some(DeleteOptions::new().with_range(to)))
    }
}

/// The value of a key in the log.
#[derive(Serialize, Deserialize)]
pub struct Part<'a> {
    pub sequence: u64,
    pub first: bool,
    pub last: bool,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// It holds every commit up to this one.
    pub sequence: u64,
    pub epoch: i64,
    pub pages: u32,
    pub bytes: u64,
}

impl Snapshot {
    /// An empty one if none has been taken.
    pub async fn latest(etcd: &Etcd) -> Result<Self> {
        let answer = etcd.get(SNAPSHOT.as_bytes(), GetOptions::new()).await;
        Ok(answer.kvs().first().map(|entry| serde_json::from_slice(entry.value())).transpose()?.unwrap_or_default())
    }
}

pub struct Journal {
    etcd: Etcd,
    epoch: i64,
    quota: Size,
    snapshot_bytes: AtomicU64,
    log_bytes: AtomicU64,
    has_grown: Notify,
}

impl Journal {
    /// `log_bytes` is the size of the log since the snapshot.
    pub fn new(etcd: Etcd, epoch: i64, quota: Size, snapshot: Snapshot, log_bytes: u64) -> Self {
        let (snapshot_bytes, log_bytes) = (snapshot.bytes.into(), log_bytes.into());
        Self { etcd, epoch, quota, snapshot_bytes, log_bytes, has_grown: Notify::new() }
    }

    /// Returns once the commit is in etcd, or this node is known not to lead.
    pub async fn append(&self, commit: &Commit) -> Result<()> {
        let encoded = postcard::to_stdvec(commit)?;
        for (index, bytes) in encoded.chunks(PART).enumerate() {
            let (sequence, last) = (commit.sequence, (index + 1) * PART >= encoded.len());
            let part = postcard::to_stdvec(&Part { sequence, first: index == 0, last, bytes })?;
            self.log_bytes.fetch_add(stored_size(&part), Relaxed);
            let key = Table::Log.key(sequence, self.epoch, index as u32);
            self.etcd.as_leader(self.epoch, vec![TxnOp::put(key, part, None)]).await?;
        }
        self.has_grown.notify_one();
        Ok(())
    }

    /// How much more may be submitted. At its fullest etcd holds a log and two snapshots, and its pages have slack.
    pub fn room(&self) -> Size {
        self.quota.scaled(0.25) - Size(self.snapshot_bytes.load(Relaxed) + self.log_bytes.load(Relaxed))
    }

    /// Takes a snapshot whenever the log has outgrown the last, or room is short. Returns when it no longer leads.
    pub async fn trim(&self, store: Store) -> Result<()> {
        loop {
            let log_bytes = self.log_bytes.load(Relaxed);
            let is_short = self.room() < Size(log_bytes).scaled(2.0) || self.room() == Size::ZERO;
            let has_outgrown = log_bytes > self.snapshot_bytes.load(Relaxed).max(self.quota.0 / 64);
            if has_outgrown || (is_short && log_bytes > 0) {
                self.snapshot(&store, log_bytes).await?;
            } else {
                self.has_grown.notified().await;
            }
        }
    }

    async fn snapshot(&self, store: &Store, log_bytes: u64) -> Result<()> {
        let Self { etcd, epoch, .. } = self;
        let mut snapshot = Snapshot { sequence: store.sequence()?, epoch: *epoch, pages: 0, bytes: 0 };
        let page_key = |sequence, page| Table::Pages.key(sequence, *epoch, page);
        let previous = Snapshot::latest(etcd).await?;
        if snapshot.sequence <= previous.sequence {
            sleep(GRACE).await;
            return Ok(());
        }
        // Pages of a snapshot that a former leader did not finish.
        let unfinished = Table::Pages.delete(Table::Pages.key(previous.sequence + 1, 0, 0), Table::Pages.end());
        etcd.as_leader(*epoch, vec![unfinished]).await?;

        let mut after = None;
        loop {
            let store = store.clone();
            let page = spawn_blocking(move || store.page(after, PART)).await??;
            let Some((last, _)) = page.last_key_value() else { break };
            after = Some(last.clone());
            let page = postcard::to_stdvec(&page)?;
            snapshot.bytes += stored_size(&page);
            etcd.as_leader(*epoch, vec![TxnOp::put(page_key(snapshot.sequence, snapshot.pages), page, None)]).await?;
            snapshot.pages += 1;
        }
        etcd.as_leader(*epoch, vec![TxnOp::put(SNAPSHOT, serde_json::to_vec(&snapshot)?, None)]).await?;
        sleep(GRACE).await;

        let old_log = Table::Log.delete(Table::Log.key(0, 0, 0), Table::Log.key(snapshot.sequence + 1, 0, 0));
        let old_pages = Table::Pages.delete(Table::Pages.key(0, 0, 0), page_key(snapshot.sequence, 0));
        etcd.as_leader(*epoch, vec![old_log, old_pages]).await?;
        // etcd keeps every deleted value until its history is compacted.
        let compact = async |mut client: Client| {
            let revision = client.get(SNAPSHOT, None).await?.header().map_or(0, |header| header.revision());
            match client.compact(revision, None).await {
                Err(Error::GRpcStatus(status)) if status.message().contains("has been compacted") => Ok(()),
                compacted => compacted.map(drop),
            }
        };
        etcd.call(compact).await;
        self.snapshot_bytes.store(snapshot.bytes, Relaxed);
        self.log_bytes.fetch_sub(log_bytes, Relaxed);
        Ok(())
    }
}

pub fn stored_size(value: &[u8]) -> u64 {
    (value.len() + OVERHEAD) as u64
}
