//! The leader's side of the store in etcd: a log of commits, and a snapshot that lets the log be cut.
//!
//! A commit of any size is one entry of the log, in as many parts as it takes, and counts once its last part is in.
//! A snapshot is read from the leader's copy while commits go on. That is sound because writes set whole keys:
//! replaying the log from where the reading began mends whatever it caught half way.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result};
use etcd_client::{DeleteOptions, TxnOp};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Notify,
    task::spawn_blocking,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    etcd::Etcd,
    fence::Fence,
    space::{self, Space},
};
use crate::{
    daemon::storage::EtcdStorage,
    model::{Raw, Size},
    scheduler::Storage,
    store::{Commit, Store},
};

/// What etcd spends on a key besides its value.
const OVERHEAD: usize = 256;
/// The time that other nodes get to read the log before it is cut, and the least between two snapshots.
const GRACE: Duration = Duration::from_secs(2);
/// A leader that keeps its lease and cannot write, as when etcd stays full, must not keep its clients waiting for ever.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

const SNAPSHOT: &str = "duly/snapshot";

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
    /// The term of that commit or, if a new term's first commit came meanwhile, the new term.
    pub term: Option<u64>,
    pub epoch: i64,
    pub pages: u32,
    pub bytes: u64,
}

impl Snapshot {
    /// An empty one if none has been taken.
    pub async fn latest(etcd: &Etcd) -> Result<Self> {
        let entry = etcd.get_one(SNAPSHOT).await;
        Ok(entry.map(|entry| serde_json::from_slice(entry.value())).transpose()?.unwrap_or_default())
    }
}

pub struct Journal {
    etcd: Etcd,
    fence: Arc<Fence>,
    space: Space,
    sizes: Mutex<Sizes>,
    has_grown: Notify,
    /// A request waits for the log to be cut.
    is_wanted: Notify,
    has_trimmed: Notify,
    /// Held from a snapshot's first page until the log has been cut.
    trimming: tokio::sync::Mutex<()>,
}

/// What the journal takes up in etcd.
#[derive(Clone, Copy)]
struct Sizes {
    snapshot: Size,
    log: Size,
    /// The sequence and size of the last commit in the log, which the leader's copy may not have yet.
    last_commit: (u64, Size),
    /// The last commit that deletes something, unless the snapshot has it.
    last_deletion: Option<u64>,
}

impl Journal {
    pub async fn new(etcd: Etcd, fence: Arc<Fence>, space: Space) -> Result<Self> {
        let snapshot = Size(Snapshot::latest(&etcd).await?.bytes);
        // Reading the log only to measure it would delay the takeover. This is too high, until the next snapshot.
        let log = space.used() - snapshot - space.reserve();
        let (sizes, (has_grown, is_wanted, has_trimmed, trimming)) =
            (Sizes { snapshot, log, last_commit: (0, Size::ZERO), last_deletion: Some(0) }, Default::default());
        Ok(Self { etcd, fence, space, sizes: sizes.into(), has_grown, is_wanted, has_trimmed, trimming })
    }

    /// Returns once the commit is in etcd. After a failure this node must stop leading.
    pub async fn append(&self, commit: &Commit) -> Result<()> {
        // Commits must not fill etcd faster than snapshots empty it.
        if self.sizes().log > self.space.quota().scaled(0.25) {
            drop(self.trimming.lock().await);
        }
        let (encoded, sequence, length) = (postcard::to_stdvec(commit)?, commit.sequence, self.part_length());
        let size = Size((encoded.len() + encoded.len().div_ceil(length) * OVERHEAD) as u64);
        {
            let mut sizes = self.sizes();
            (sizes.log, sizes.last_commit) = (sizes.log + size, (sequence, size));
            if commit.writes.values().any(Option::is_none) {
                sizes.last_deletion = Some(sequence);
            }
        }
        for (index, bytes) in encoded.chunks(length).enumerate() {
            let last = (index + 1) * length >= encoded.len();
            let part = postcard::to_stdvec(&Part { sequence, first: index == 0, last, bytes })?;
            let key = Table::Log.key(sequence, self.fence.epoch(), index as u32);
            timeout(WRITE_TIMEOUT, self.fence.insert(&key, part)).await.context("etcd takes no writes")??;
        }
        self.has_grown.notify_one();
        Ok(())
    }

    /// Keeps etcd small. Fails when this node no longer leads.
    pub async fn maintain(&self, store: Store) -> Result<Infallible> {
        tokio::select! {
            failed = self.space.maintain(&self.fence) => failed,
            failed = self.trim(store) => failed,
        }
    }

    /// Takes a snapshot whenever the log has outgrown the last, or room is short.
    async fn trim(&self, store: Store) -> Result<Infallible> {
        loop {
            let Sizes { snapshot, log, .. } = *self.sizes();
            let has_outgrown = log > snapshot.max(self.space.quota().scaled(1.0 / 64.0));
            if !has_outgrown && self.storage().spare >= log.scaled(2.0) {
                tokio::select! {
                    () = self.has_grown.notified() => continue,
                    () = self.is_wanted.notified() => {}
                }
            }
            self.snapshot(&store).await?;
            self.has_trimmed.notify_waiters();
            // etcd frees the old snapshot's pages in the background, and its file grows if the next comes sooner.
            sleep(GRACE).await;
        }
    }

    /// Does nothing if there is nothing new, or no space for a second snapshot.
    async fn snapshot(&self, store: &Store) -> Result<()> {
        let (etcd, fence, epoch) = (&self.etcd, &self.fence, self.fence.epoch());
        let previous = Snapshot::latest(etcd).await?;
        if store.sequence()? <= previous.sequence {
            return Ok(());
        }
        // Pages of a snapshot that a former leader did not finish.
        let unfinished = Table::Pages.delete(Table::Pages.key(previous.sequence + 1, 0, 0), Table::Pages.end());
        fence.write(vec![unfinished]).await?;
        if !self.has_space_for(store).await? {
            return Ok(());
        }

        let _trimming = self.trimming.lock().await;
        let (sequence, covered) = {
            let (sizes, sequence) = (self.sizes(), store.sequence()?);
            let (last, size) = sizes.last_commit;
            (sequence, if last > sequence { sizes.log - size } else { sizes.log })
        };
        let (mut snapshot, mut after) =
            (Snapshot { sequence, term: store.leader_term()?, epoch, pages: 0, bytes: 0 }, None);
        while let Some(page) = self.next_page(store, &mut after).await? {
            snapshot.bytes += (page.len() + OVERHEAD) as u64;
            fence.insert(&Table::Pages.key(sequence, epoch, snapshot.pages), page).await?;
            snapshot.pages += 1;
        }
        fence.write(vec![TxnOp::put(SNAPSHOT, serde_json::to_vec(&snapshot)?, None)]).await?;
        sleep(GRACE).await;

        let old_log = Table::Log.delete(Table::Log.key(0, 0, 0), Table::Log.key(sequence + 1, 0, 0));
        let old_pages = Table::Pages.delete(Table::Pages.key(0, 0, 0), Table::Pages.key(sequence, epoch, 0));
        fence.write(vec![old_log, old_pages]).await?;
        space::compact(etcd).await;
        let mut sizes = self.sizes();
        (sizes.snapshot, sizes.log) = (Size(snapshot.bytes), sizes.log - covered);
        sizes.last_deletion.take_if(|deletion| *deletion <= sequence);
        Ok(())
    }

    /// The store is no larger than the journal. After removals it is much smaller, which only reading it shows.
    async fn has_space_for(&self, store: &Store) -> Result<bool> {
        let (Sizes { snapshot, log, .. }, free) = (*self.sizes(), self.space.quota().scaled(0.9) - self.space.used());
        if snapshot + log < free {
            return Ok(true);
        }
        let (mut size, mut after) = (Size::ZERO, None);
        while size < free
            && let Some(page) = self.next_page(store, &mut after).await?
        {
            size += Size(page.len() as u64);
        }
        Ok(size < free)
    }

    async fn next_page(&self, store: &Store, after: &mut Option<Raw>) -> Result<Option<Vec<u8>>> {
        let (store, from, length) = (store.clone(), after.take(), self.part_length());
        let page = spawn_blocking(move || store.page(from, length)).await??;
        *after = page.last_key_value().map(|(last, _)| last.clone());
        Ok(after.is_some().then(|| postcard::to_stdvec(&page)).transpose()?)
    }

    /// How far new work may fill the journal. At its fullest etcd holds a log and two snapshots, and its pages have
    /// slack. There is less room if etcd holds other keys too.
    fn most(&self) -> Size {
        let quota = self.space.quota();
        quota.scaled(0.25).min(quota.scaled(0.75) - self.space.used())
    }

    /// Under etcd's limit of 1.5 MiB for a request. etcd copies its last few values whenever it writes, so a small
    /// quota needs smaller ones.
    fn part_length(&self) -> usize {
        (self.space.quota().0 / 128).clamp(4 << 10, 1 << 20) as usize
    }

    fn sizes(&self) -> MutexGuard<'_, Sizes> {
        self.sizes.lock().expect("a panic ends the daemon")
    }
}

impl EtcdStorage for Journal {
    /// Retries may take the journal a little beyond what new work may.
    fn storage(&self) -> Storage {
        let (Sizes { snapshot, log, .. }, most) = (*self.sizes(), self.most());
        Storage { spare: most - snapshot - log, is_exhausted: snapshot + log > most + self.space.quota().scaled(0.05) }
    }

    fn make_room(&self, size: Size) -> BoxFuture<'_, ()> {
        const LONGEST: Duration = Duration::from_secs(10);
        Box::pin(async move {
            let deadline = Instant::now() + LONGEST;
            // A snapshot that is already under way may leave much of the log.
            for _ in 0..2 {
                let Sizes { snapshot, last_deletion, .. } = *self.sizes();
                let least = if last_deletion.is_some() { Size::ZERO } else { snapshot };
                if self.storage().spare <= size && self.most() - least > size {
                    self.is_wanted.notify_one();
                    timeout_at(deadline, self.has_trimmed.notified()).await.ok();
                }
            }
        })
    }
}
