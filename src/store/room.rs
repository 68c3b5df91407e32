//! Keeping room on the disk, since sled cannot go on after a write has failed.

use std::{fs::File, io, path::Path};

use nix::{fcntl::posix_fallocate, sys::statvfs::statvfs};

use super::Store;
use crate::model::Size;

/// With less than this free, no new work is taken.
const LOW: Size = Size(32 << 20);
const RESERVE: Size = Size(16 << 20);

impl Store {
    pub fn free_space(&self) -> Size {
        free_space(self.folder())
    }

    /// Whether a request of this size can be stored and still leave room for the work that is here.
    pub fn has_room_for(&self, request: Size) -> bool {
        /// sled writes a page several times over as it fills.
        const AMPLIFICATION: f64 = 8.0;
        self.free_space() >= LOW + request.scaled(AMPLIFICATION)
    }
}

/// A disk that cannot be measured is left to fail at the write, which says why.
fn free_space(folder: &Path) -> Size {
    statvfs(folder).map_or(Size::MAX, |disk| Size(disk.blocks_available().saturating_mul(disk.fragment_size())))
}

/// Space that is held back, and given up when something else has filled the disk: results and removals then still
/// have somewhere to go.
pub struct Reserve {
    file: File,
    held: bool,
}

impl Reserve {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(folder.join("reserve"))?;
        let mut reserve = Self { held: file.metadata()?.len() > 0, file };
        reserve.adjust(folder)?;
        Ok(reserve)
    }

    pub fn adjust(&mut self, folder: &Path) -> io::Result<()> {
        let free = free_space(folder);
        if self.held && free < RESERVE {
            self.file.set_len(0)?;
            self.held = false;
        } else if !self.held && free > LOW + RESERVE {
            self.held = true;
            posix_fallocate(&self.file, 0, RESERVE.0 as libc::off_t).ok();
        }
        Ok(())
    }
}
