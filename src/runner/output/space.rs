//! Sharing out the last of the disk, so that one owner's output does not cost the others all of theirs.

use std::{collections::BTreeMap, fs::File, io, sync::Mutex};

use nix::sys::statvfs::fstatvfs;

use crate::model::Owner;

/// Output is rationed while the store still has room: from this share of the disk, or this much, whichever is less.
/// At half of that it stops.
const RESERVE: (u64, u64) = (20, 512 << 20);
/// Each owner's ration is this share of the reserve.
const RATION: u64 = 16;
const CHECK_EVERY: u64 = 1 << 20;

/// What each owner has stored since the disk ran low.
#[derive(Default)]
pub struct Rations(Mutex<BTreeMap<Owner, u64>>);

impl Rations {
    /// Asks to store `bytes` in the folder, and returns how many may be stored before asking again.
    pub fn grant(&self, folder: &File, owner: &Owner, bytes: u64) -> io::Result<u64> {
        let disk = fstatvfs(folder)?;
        let [all, free] = [disk.blocks(), disk.blocks_available()].map(|blocks| blocks * disk.fragment_size());
        let reserve = (all / RESERVE.0).min(RESERVE.1);
        let mut used = self.0.lock().expect("a panic ends the runner");
        if free >= reserve {
            used.clear();
            // A file system that reports no size has no reserve either.
            return Ok(if all == 0 { CHECK_EVERY } else { CHECK_EVERY.min(reserve / RATION) });
        }
        let (used, bytes) = (used.entry(owner.clone()).or_default(), bytes.max(disk.fragment_size()));
        if free < reserve / 2 || *used + bytes > reserve / RATION {
            return Err(io::Error::other("the disk was nearly full"));
        }
        *used += bytes;
        Ok(bytes)
    }
}
