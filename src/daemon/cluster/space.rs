//! etcd's quota: how much of it is used, and getting etcd to take writes again after it has run out.
//!
//! etcd keeps every deleted value until its history is compacted, and its file shrinks only when it is defragmented.
//! Once the file reaches the quota etcd raises an alarm, and refuses to write until someone clears that.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, Error, GetOptions};
use hyper::Uri;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::{
    etcd::{Etcd, REQUEST_TIMEOUT, describe},
    fence::Fence,
    tls::Tls,
};
use crate::model::Size;

/// Takes up space that is given back when something else has filled etcd, so that removals can still be written.
const RESERVE: &str = "duly/reserve";
/// etcd's own default.
const DEFAULT_QUOTA: Size = Size(2 << 30);
/// How often the leader asks for the quota, which changes only when etcd is restarted.
const QUOTA_EVERY: Duration = Duration::from_secs(30);

/// What the leader knows of etcd's size.
pub struct Space {
    etcd: Etcd,
    tls: Tls,
    configured: Option<Size>,
    quota: AtomicU64,
    used: AtomicU64,
}

impl Space {
    pub async fn new(etcd: Etcd, tls: Tls, configured: Option<Size>) -> Self {
        let quota = configured.unwrap_or(DEFAULT_QUOTA).0.into();
        let space = Self { etcd, tls, configured, quota, used: 0.into() };
        // This also makes etcd flush, without which its size leaves out the last leader's latest writes.
        compact(&space.etcd).await;
        tokio::join!(space.ask_quota(), space.measure());
        space
    }

    pub fn quota(&self) -> Size {
        Size(self.quota.load(Relaxed))
    }

    /// By etcd's own count, which includes its history and any keys that are not duly's.
    pub fn used(&self) -> Size {
        Size(self.used.load(Relaxed))
    }

    pub fn reserve(&self) -> Size {
        self.quota().scaled(1.0 / 16.0).min(Size::MIB)
    }

    /// Keeps the figures current, and the reserve in place. Fails when this node no longer leads.
    pub async fn maintain(&self, fence: &Fence) -> Result<Infallible> {
        let mut asked = Instant::now();
        loop {
            if self.used() > self.quota().scaled(0.5) {
                // etcd counts the pages that a compaction frees only after some more writes.
                fence.write(Vec::new()).await?;
                compact(&self.etcd).await;
            } else if self.etcd.get(RESERVE.as_bytes(), GetOptions::new().with_count_only()).await.count() == 0 {
                fence.insert(RESERVE, vec![0; self.reserve().0 as usize]).await?;
            }
            sleep(Duration::from_secs(1)).await;
            self.measure().await;
            if asked.elapsed() > QUOTA_EVERY {
                self.ask_quota().await;
                asked = Instant::now();
            }
        }
    }

    async fn measure(&self) {
        let status = self.etcd.call(async |mut client: Client| client.status().await).await;
        self.used.store(status.raft_used_db_size().unsigned_abs(), Relaxed);
        if status.errors().iter().any(|error| error.contains("NOSPACE")) {
            self.etcd.is_full().notify_one();
        }
    }

    /// Takes the answer of the first member that gives one.
    async fn ask_quota(&self) {
        let ask =
            async |(address, _): &(String, _)| timeout(REQUEST_TIMEOUT, reported_quota(address, &self.tls)).await?;
        let answers = self.etcd.members().iter().map(|member| Box::pin(ask(member)));
        if let Ok((reported, _)) = futures_util::future::select_ok(answers).await {
            self.quota.store(reported.min(self.configured.unwrap_or(Size::MAX)).0, Relaxed);
        }
    }
}

/// Before version 3.6, etcd tells its quota only among its metrics.
async fn reported_quota(address: &str, tls: &Tls) -> Result<Size> {
    async fn scrape(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<Size> {
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        stream.flush().await?;
        let mut lines = BufReader::new(stream).lines();
        loop {
            let line = lines.next_line().await?.context("etcd does not report a quota")?;
            let value = line.strip_prefix("etcd_server_quota_backend_bytes ").map(str::parse::<f64>).transpose()?;
            if let Some(bytes) = value.filter(|bytes| *bytes > 0.0) {
                return Ok(Size(bytes as u64));
            }
        }
    }
    let (uri, is_tls) = (address.parse::<Uri>()?, address.starts_with("https://"));
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let stream = TcpStream::connect((host, uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 }))).await?;
    if is_tls { scrape(tls.secure(host, stream).await?).await } else { scrape(stream).await }
}

/// Drops etcd's history. A late copy of the request names an old revision, and does nothing.
pub async fn compact(etcd: &Etcd) {
    etcd.call(async |mut client: Client| compact_with(&mut client, CompactionOptions::new()).await).await;
}

async fn compact_with(client: &mut Client, options: CompactionOptions) -> Result<(), Error> {
    let revision = client.status().await?.header().map_or(0, |header| header.revision());
    match client.compact(revision, Some(options)).await {
        Err(Error::GRpcStatus(status)) if status.message().contains("has been compacted") => Ok(()),
        compacted => compacted.map(drop),
    }
}

/// Runs on every node, since no node can take a lease, and so none can come to lead, while the alarm is raised.
pub async fn clear_alarms(etcd: Etcd) {
    const LONGEST: Duration = Duration::from_secs(300);
    const LONGEST_PAUSE: Duration = Duration::from_secs(16);
    let mut pause = Duration::ZERO;
    loop {
        let waiting_since = Instant::now();
        etcd.is_full().notified().await;
        let (began, is_full_again) = (Instant::now(), waiting_since.elapsed() < pause);
        if let Ok(Err(error)) = timeout(LONGEST, clear_alarm(&etcd)).await {
            log::warn!("cannot clear etcd's alarm: {}", describe(&error.into()));
        }
        // A member answers nobody while it is being defragmented, so that is not repeated often if it does not help.
        pause = if is_full_again { (pause * 2).min(LONGEST_PAUSE) } else { Duration::from_secs(1) };
        sleep(pause.max(began.elapsed() * 3)).await;
    }
}

/// None of this needs a fence: it deletes nothing that is ever read, and etcd raises the alarm again if it is still full.
async fn clear_alarm(etcd: &Etcd) -> Result<(), Error> {
    let list = async |mut client: Client| {
        client.alarm(AlarmAction::Get, AlarmType::None, None).await.map(|answer| (answer, client))
    };
    let (answer, mut client) = etcd.call(list).await;
    let alarms = Vec::from_iter(answer.alarms().iter().filter(|alarm| alarm.alarm() == AlarmType::Nospace));
    if alarms.is_empty() {
        return Ok(());
    }
    log::warn!("etcd has run out of space; compacting and defragmenting it");
    client.delete(RESERVE, None).await?;
    compact_with(&mut client, CompactionOptions::new().with_physical()).await?;
    for (address, member) in etcd.members() {
        let mut member = member.clone();
        if let Ok(Ok(_)) = timeout(REQUEST_TIMEOUT, member.status()).await
            && let Err(error) = member.defragment().await
        {
            log::warn!("cannot defragment {address}: {}", describe(&error.into()));
        }
    }
    for alarm in alarms {
        let mut options = AlarmOptions::new();
        options.with_member(alarm.member_id());
        client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await?;
    }
    log::info!("cleared etcd's alarm");
    Ok(())
}
