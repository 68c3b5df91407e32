//! Keeping room on the disk, since sled cannot go on after a write has failed.
//!
//! Free space says nothing of a quota, and anything can take it at any moment. So the store allocates ahead what it must
//! not be without: headroom past the end of sled's file, and a reserve that it gives up in order to open.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, fallocate, posix_fallocate},
    sys::statvfs::fstatvfs,
};

use super::{Error, Result};
use crate::model::Size;

/// With less than this free, no new work is taken.
const LOW: Size = Size(32 << 20);
/// sled's file grows by up to this many times the bytes of the records that it takes.
const AMPLIFICATION: f64 = 4.0;
/// The part of the headroom that tasks may use up once the disk is full. The rest is for results and removals.
const FOR_TASKS: Size = Size(4 << 20);
const PROBE: Size = Size(256 << 10);
const PROBE_EVERY: Duration = Duration::from_secs(1);
const RESERVE: &str = "reserve";
/// Empty files, whose inodes sled's snapshot, the sockets and the locks get when there are no others.
const SPARE_FILES: usize = 8;

/// What the store's disk can take.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// Zero once the user's quota has run out.
    pub free: Size,
    /// The bytes of new records that may be stored.
    pub spare: Size,
    /// Only removals, and the results of running tasks, may still be stored.
    pub is_exhausted: bool,
    /// Records need none, but logs do.
    pub lacks_inodes: bool,
}

pub struct Preallocator {
    folder: PathBuf,
    /// sled's file.
    db: File,
    /// When a probe last found room, unless an allocation has failed since.
    probed: Option<Instant>,
    /// Whether the room has been measured before, as it is at the end of opening.
    is_open: bool,
    /// The bytes of records that fit into unused parts of that file. sled reuses those, and rarely gives them back.
    unused: Size,
}

impl Preallocator {
    /// Runs `open`, which writes a snapshot, and gives up as much of the reserve as that takes. The first `measure`
    /// takes it back.
    pub fn open<T>(folder: &Path, open: impl Fn() -> Result<T>) -> Result<(Self, T)> {
        let db = File::options().create(true).append(true).open(folder.join("db"))?;
        let preallocator = Self { folder: folder.into(), db, probed: None, is_open: false, unused: Size::ZERO };
        if preallocator.disk().1 || !can_allocate(folder, FOR_TASKS) {
            preallocator.release_some();
        }
        loop {
            match open() {
                Err(Error::Full) if preallocator.release_some() => {}
                opened => return Ok((preallocator, opened?)),
            }
        }
    }

    /// A little at a time, because whatever is filling the disk may get to it first. Says whether anything was left.
    fn release_some(&self) -> bool {
        let spare_files = self.spare_files().filter(|file| fs::remove_file(file).is_ok()).count();
        let (reserved, headroom) = (self.reserve_allocated(), self.headroom_allocated());
        if reserved > Size::ZERO {
            _ = self.open_reserve().and_then(|file| file.set_len((reserved - self.reserve_wanted().scaled(0.125)).0));
        } else if !self.is_open {
            _ = self.db.set_len(self.length().0);
        }
        spare_files > 0 || self.reserve_allocated() < reserved || self.headroom_allocated() < headroom
    }

    /// Allocates whatever is missing of the reserve and the headroom, and says whether there was room for it all.
    fn refill(&mut self) -> bool {
        let (reserve, free) = (self.reserve_wanted(), self.disk().0);
        let wanted = if free > LOW + reserve { reserve } else { reserve.scaled(0.5) };
        let is_short = self.reserve_allocated() < wanted.scaled(0.9);
        if let Some(file) = is_short.then(|| self.open_reserve().ok()).flatten() {
            up_to(wanted, |size| !is_full(posix_fallocate(&file, 0, size.0 as _)));
        }
        // Where inodes are short, the daemon's socket gets one first.
        if !self.spare_files().any(|file| file.exists()) && (self.is_open || !self.disk().1) {
            self.spare_files().for_each(|file| _ = File::create(file));
        }
        up_to(self.headroom_wanted(), |size| self.allocate(size))
    }

    /// Before each commit. Where a file is never overwritten in place, as on btrfs, allocating ahead is not enough,
    /// so a full disk gets half of the reserve.
    pub fn prepare(&self) {
        let half = self.reserve_wanted().scaled(0.5);
        if self.disk().0 < FOR_TASKS && self.reserve_allocated() > half {
            _ = self.open_reserve().and_then(|file| file.set_len(half.0));
        }
    }

    /// Before sled takes these bytes of records. A large batch that failed half way would use the headroom up.
    pub fn prepare_batch(&mut self, records: Size) -> Result<()> {
        let growth = self.growth(records);
        if growth >= FOR_TASKS {
            return self.allocate(growth).then_some(()).ok_or(Error::Full);
        }
        while self.headroom_allocated() < growth + Size::MIB
            && !self.allocate(growth + Size::MIB)
            && self.release_some()
        {}
        Ok(())
    }

    /// After sled has taken them.
    pub fn wrote(&mut self, records: Size) {
        self.unused -= records;
        self.refill();
    }

    /// The store has been found to hold these bytes of records.
    pub fn set_live_records(&mut self, records: Size) {
        self.unused = (self.length() - FOR_TASKS).scaled(1.0 / AMPLIFICATION) - records;
    }

    /// Whether the disk has less left than the store has taken.
    pub fn is_low(&mut self) -> bool {
        self.measure().free < LOW + self.length()
    }

    pub fn measure(&mut self) -> Space {
        if self.probed.is_none_or(|probed| probed.elapsed() > PROBE_EVERY) {
            self.probed = (self.refill() && can_allocate(&self.folder, PROBE)).then(Instant::now);
            self.is_open = true;
        }
        let (free, lacks_inodes) = self.disk();
        let free = if self.probed.is_some() { free } else { Size::ZERO };
        let is_exhausted = free < LOW && free + self.headroom_allocated() + FOR_TASKS < self.headroom_wanted();
        Space { free, spare: (free - LOW).scaled(1.0 / AMPLIFICATION) + self.unused, is_exhausted, lacks_inodes }
    }

    /// How much sled's file grows by, at most, when it takes these bytes of records.
    pub fn growth(&self, records: Size) -> Size {
        (records - self.unused).scaled(AMPLIFICATION)
    }

    /// Removing tasks can make sled's file up to a fifth longer before it shrinks.
    fn headroom_wanted(&self) -> Size {
        Size(12 << 20) + self.length().scaled(0.25)
    }

    fn reserve_wanted(&self) -> Size {
        Size(8 << 20) + self.length().scaled(1.0 / 16.0)
    }

    fn length(&self) -> Size {
        Size(self.db.metadata().map_or(0, |db| db.len()))
    }

    /// How much headroom there is.
    fn headroom_allocated(&self) -> Size {
        self.db.metadata().map_or(Size::ZERO, |db| Size(db.blocks() * 512) - Size(db.len()))
    }

    fn reserve_allocated(&self) -> Size {
        Size(fs::metadata(self.folder.join(RESERVE)).map_or(0, |reserve| reserve.len()))
    }

    fn open_reserve(&self) -> io::Result<File> {
        File::options().write(true).create(true).truncate(false).open(self.folder.join(RESERVE))
    }

    fn spare_files(&self) -> impl Iterator<Item = PathBuf> {
        (1..=SPARE_FILES).map(|number| self.folder.join(format!("{RESERVE}.{number}")))
    }

    /// Allocates past the end of sled's file.
    fn allocate(&mut self, size: Size) -> bool {
        let flags = FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let has_room = !is_full(fallocate(&self.db, flags, self.length().0 as _, size.0 as _));
        self.probed.take_if(|_| !has_room);
        has_room
    }

    /// Its free bytes, and whether it is nearly out of inodes. A file system that reports no total has no limit to go by.
    fn disk(&self) -> (Size, bool) {
        let Ok(disk) = fstatvfs(&self.db) else { return (Size::MAX, false) };
        let free = Size(disk.blocks_available().saturating_mul(disk.fragment_size()));
        let lacks_inodes = disk.files() > 0 && disk.files_available() < 4 * SPARE_FILES as libc::fsfilcnt_t;
        (if disk.blocks() == 0 { Size::MAX } else { free }, lacks_inodes)
    }
}

/// Allocates this size or, failing that, as much of it as there is room for. Says whether that was all of it.
fn up_to(size: Size, mut allocate: impl FnMut(Size) -> bool) -> bool {
    let (mut fits, mut too_large) = (Size::ZERO, size);
    if allocate(size) {
        return true;
    }
    while too_large - fits > PROBE {
        let middle = (fits + too_large).scaled(0.5);
        *(if allocate(middle) { &mut fits } else { &mut too_large }) = middle;
    }
    false
}

/// Only trying tells whether the user's quota allows this much more.
pub fn can_allocate(folder: &Path, size: Size) -> bool {
    let path = folder.join("probe");
    let Ok(probe) = File::create(&path) else { return true };
    _ = fs::remove_file(path);
    !is_full(fallocate(&probe, FallocateFlags::empty(), 0, size.0 as _))
}

/// A file system that cannot allocate ahead is judged by its free space alone.
fn is_full(allocation: nix::Result<()>) -> bool {
    matches!(allocation, Err(Errno::ENOSPC | Errno::EDQUOT))
}
