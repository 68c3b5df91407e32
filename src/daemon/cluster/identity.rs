//! What a node checks before it reads or writes anything else: that its addresses are one etcd, which holds the
//! cluster that the node has a copy of, run by the node's own version of duly.

use std::{
    cmp::Ordering,
    fmt,
    fs::{self, File},
    io::ErrorKind,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use etcd_client::{Client, Compare, CompareOp, Error, PutOptions, TxnOp};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{
    etcd::{Etcd, IDENTITY, REQUEST_TIMEOUT, is_absent},
    lease::{self, Lease},
    roster::{self, Roster},
};
use crate::store::FORMAT;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PAUSE: Duration = Duration::from_millis(200);

/// The value of `IDENTITY`.
struct Identity {
    format: u32,
    /// Drawn when the cluster began.
    cluster: String,
    version: String,
}

impl Identity {
    fn of(cluster: &str) -> Self {
        Self { format: FORMAT, cluster: cluster.into(), version: VERSION.into() }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let (format, cluster) = (words.next()?.parse().ok()?, words.next()?.into());
        // The first version did not name itself.
        Some(Self { format, cluster, version: words.next().unwrap_or("0.1.0").into() })
    }

    /// Sorts older builds first: 0.2.0-dev comes before 0.2.0, and that before 0.10.0.
    fn age(&self) -> impl Ord {
        let (numbers, suffix) = self.version.split_once('-').unwrap_or((&self.version, ""));
        let numbers = Vec::from_iter(numbers.split('.').map(|number| number.parse::<u64>().ok()));
        (self.format, numbers, suffix.is_empty(), suffix.to_owned())
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.format, self.cluster, self.version)
    }
}

/// `folder` has the node's copy of the store. A node that is refused leaves it as it was.
pub async fn check(etcd: &Etcd, folder: &Path) -> Result<()> {
    check_addresses(etcd).await?;
    let path = folder.join("cluster");
    let saved = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let identity = agree(etcd, Identity::parse(&saved), folder).await?.to_string();
    if identity != saved {
        let temporary = path.with_extension("new");
        let save = || {
            fs::write(&temporary, &identity)?;
            File::open(&temporary)?.sync_all()?;
            fs::rename(&temporary, &path)
        };
        save().with_context(|| format!("cannot write {}", path.display()))?;
    }
    etcd.require_identity(identity);
    Ok(())
}

/// Writes a key through one address, and looks for it through each. Comparing etcd's own cluster ids would not do:
/// members that were each started with the default settings all have the same one.
async fn check_addresses(etcd: &Etcd) -> Result<()> {
    let write = async |mut client: Client| {
        let (key, lease) = (format!("duly/probe/{:016x}", fastrand::u64(..)), client.lease_grant(60, None).await?.id());
        client.put(key.as_str(), "", Some(PutOptions::new().with_lease(lease))).await?;
        Ok::<_, Error>((key, Lease(lease), client.member_list().await?.members().len()))
    };
    for round in 0.. {
        let (key, lease, members) = etcd.call(write).await;
        let look = async |(address, client): &(String, Client)| {
            let answer = timeout(REQUEST_TIMEOUT, client.clone().get(key.as_str(), None)).await;
            (address.clone(), answer.ok().and_then(Result::ok).map(|answer| answer.count() > 0))
        };
        let answers = join_all(etcd.members().iter().map(look)).await;
        let that = |found| Vec::from_iter(answers.iter().filter(|answer| answer.1 == found).map(|answer| &*answer.0));
        let (same, others, silent) = (that(Some(true)), that(Some(false)), that(None));
        if let ([one, ..], [other, ..]) = (&same[..], &others[..]) {
            bail!(
                "{one} and {other}, in `cluster.etcd`, are not members of one etcd. A member that has once started \
                 alone stays alone: stop it, give it an empty data folder, and start it with the others"
            );
        }
        lease.revoke(etcd).await;
        // Nodes that each reach only a lone member must not each begin a cluster there.
        if others.is_empty() && (members > 1 || same.len() > silent.len()) {
            break;
        }
        let fault = format!("etcd has only one member, and {} in `cluster.etcd` cannot be reached", silent.join(", "));
        if round == 0 {
            log::warn!("{fault}; trying on");
        }
        etcd.set_fault(Some(fault));
        sleep(REQUEST_TIMEOUT).await;
    }
    Ok(())
}

/// Begins the cluster if there is none, and upgrades it if it is older and all its nodes have stopped.
async fn agree(etcd: &Etcd, saved: Option<Identity>, folder: &Path) -> Result<Identity> {
    // A node that was killed counts as present until its lease has run out.
    let deadline = Instant::now() + lease::TTL + Duration::from_secs(3);
    loop {
        let entry = etcd.get_one(IDENTITY).await;
        let theirs = entry.as_ref().and_then(|entry| Identity::parse(entry.value_str().ok()?));
        ensure!(
            saved.as_ref().is_none_or(|saved| theirs.as_ref().is_some_and(|theirs| theirs.cluster == saved.cluster)),
            "{} is a copy of a cluster that this etcd does not hold. Check `cluster.etcd`; to join what is there \
             instead, give the daemon an empty state folder",
            folder.display()
        );
        let Some(entry) = entry else {
            let drawn = Identity::of(&format!("{:016x}", fastrand::u64(..)));
            etcd.when(vec![is_absent(IDENTITY)], TxnOp::put(IDENTITY, drawn.to_string(), None)).await;
            continue;
        };
        let theirs = theirs.with_context(|| format!("the key {IDENTITY} in etcd is damaged"))?;
        let ours = Identity::of(&theirs.cluster);
        let mismatch = format!("the cluster runs duly {}, and this node has duly {VERSION}", theirs.version);
        let order = ours.age().cmp(&theirs.age());
        match order {
            Ordering::Equal => break Ok(ours),
            Ordering::Less => bail!("{mismatch}; install {} on this node", theirs.version),
            Ordering::Greater => {}
        }
        let roster = Roster::read(etcd).await.0;
        let (nobody_is_present, mut writes) = roster::close_to_old_nodes(&roster, &format!("duly {VERSION}"));
        writes.push(TxnOp::put(IDENTITY, ours.to_string(), None));
        let is_unchanged = Compare::mod_revision(IDENTITY, CompareOp::Equal, entry.mod_revision());
        if etcd.transact([nobody_is_present, vec![is_unchanged]].concat(), writes, Vec::new()).await.succeeded() {
            log::info!("upgraded the cluster from duly {} to {VERSION}", theirs.version);
        } else if Instant::now() > deadline && !roster.running().is_empty() {
            bail!(
                "{mismatch}. Nodes are upgraded together: stop the daemon on {}, and start this one again",
                roster.running().join(", ")
            );
        } else {
            sleep(PAUSE).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn builds_sort_by_format_and_version() {
        let builds = ["1 c", "2 c 0.2.0-dev", "2 c 0.2.0", "2 c 0.10.0", "3 c 0.10.0"];
        assert!(builds.map(|text| Identity::parse(text).unwrap()).is_sorted_by(|a, b| a.age() < b.age()));
    }
}
