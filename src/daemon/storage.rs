//! Whether there is room to store something: on the store's disk and, in a cluster, in etcd.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use futures_util::future::BoxFuture;

use crate::{
    model::{Code, Refusal, Size},
    scheduler::Storage,
    store::{self, Space, Store},
};

/// What running a task adds to etcd. It is set aside, so that only retries can fill etcd until tasks stop starting.
const TO_RUN: u64 = 512;
/// A schedule of up to this size still fires on a full disk. It may be the one that cleans up.
const SMALL_FIRING: Size = Size(64 << 10);
/// Up to this size a request is far within the store's headroom, and nothing is tried first.
const SMALL_REQUEST: Size = Size(64 << 10);

/// The room in a cluster's etcd.
pub trait EtcdStorage: Send + Sync {
    fn storage(&self) -> Storage;

    /// Cuts the log, and waits a while for that, if it could raise the spare room above `size`.
    fn make_room(&self, size: Size) -> BoxFuture<'_, ()>;
}

pub struct StorageBudget {
    store: Store,
    etcd: Option<Arc<dyn EtcdStorage>>,
    /// For requests that have been let in and are not stored yet.
    reserved: AtomicU64,
    unfinished_tasks: AtomicU64,
}

/// Room that is set aside until this is dropped.
pub struct Reservation(Arc<StorageBudget>, Size);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.reserved.fetch_sub(self.1.0, Relaxed);
    }
}

impl StorageBudget {
    pub fn new(store: Store, etcd: Option<Arc<dyn EtcdStorage>>) -> Arc<Self> {
        Arc::new(Self { store, etcd, reserved: 0.into(), unfinished_tasks: 0.into() })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Sets room aside for these bytes of records, of which this many are new tasks.
    pub async fn reserve(self: &Arc<Self>, records: Size, tasks: usize) -> Result<Reservation, Refusal> {
        let size = records + Size(if self.etcd.is_some() { TO_RUN * tasks as u64 } else { 0 });
        let total = Size(self.reserved.fetch_add(size.0, Relaxed)) + size;
        let reservation = Reservation(self.clone(), size);
        if let Some(etcd) = &self.etcd {
            etcd.make_room(total + self.to_run()).await;
        }
        let space = self.check(total)?;
        let store = self.store.clone();
        let ask = || tokio::task::spawn_blocking(move || store.is_within_quota(total));
        if size <= SMALL_REQUEST || ask().await.unwrap_or(false) { Ok(reservation) } else { Err(self.full(space)) }
    }

    /// Whether even a small submission would be refused, or a task's output could not be kept.
    pub fn is_low(&self) -> bool {
        !self.check(Size::ZERO).is_ok_and(|space| !space.lacks_inodes)
    }

    /// For what the scheduler stores unasked, or in amounts that only it knows.
    pub fn for_scheduler(&self, unfinished_tasks: u64) -> store::Result<Storage> {
        self.unfinished_tasks.store(unfinished_tasks, Relaxed);
        let Space { spare, is_exhausted, .. } = self.store.space()?;
        let reserved = Size(self.reserved.load(Relaxed));
        let is_exhausted = is_exhausted || self.etcd.as_ref().is_some_and(|etcd| etcd.storage().is_exhausted);
        Ok(Storage { spare: (spare - reserved + SMALL_FIRING).min(self.in_etcd() - reserved), is_exhausted })
    }

    fn check(&self, size: Size) -> Result<Space, Refusal> {
        let unusable = |error: store::Error| Refusal::new(Code::Unavailable, error.advice(self.store.folder()));
        let space = self.store.space().map_err(unusable)?;
        if self.in_etcd() <= size {
            let advice = "`duly rm` old tasks, shorten `keep`, or raise etcd's quota";
            return Err(Refusal::new(Code::DiskFull, format!("etcd is too near its quota to take this; {advice}")));
        }
        if space.spare <= size || space.is_exhausted { Err(self.full(space)) } else { Ok(space) }
    }

    fn in_etcd(&self) -> Size {
        self.etcd.as_ref().map_or(Size::MAX, |etcd| etcd.storage().spare - self.to_run())
    }

    fn to_run(&self) -> Size {
        Size(TO_RUN * self.unfinished_tasks.load(Relaxed))
    }

    fn full(&self, space: Space) -> Refusal {
        let (folder, advice) =
            (self.store.folder().display(), "free some space, or `duly rm` old tasks and their logs");
        let free = if space.free == Size::MAX { String::new() } else { format!(", with {} free", space.free) };
        let message = format!("the disk of {folder}, or its user's quota, is too full to take this{free}; {advice}");
        Refusal::new(Code::DiskFull, message)
    }
}
