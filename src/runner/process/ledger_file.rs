//! The ledger's file: blocks of one size, overwritten in place and never synced.
//!
//! The file is in the state folder. While that disk takes no writes, the file is in /dev/shm instead.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsRawFd, RawFd},
        unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use nix::{errno::Errno, unistd::geteuid};

use crate::model::Digest;

/// No block crosses a page, so a kill cannot tear a write.
pub const BLOCK: usize = 512;

pub struct LedgerFile {
    /// In the state folder, and in memory.
    paths: [PathBuf; 2],
    /// Which of `paths` is in use, if either could be written.
    current: Option<(usize, File)>,
}

impl LedgerFile {
    pub fn new(state: &Path) -> io::Result<Self> {
        let folder = fs::metadata(state)?;
        let name = Digest::of(&(folder.dev(), folder.ino(), folder.created().ok())).short();
        Ok(Self { paths: [state.join("started"), format!("/dev/shm/duly-started-{name:x}").into()], current: None })
    }

    /// The contents of each copy, the newer first. A full disk may have refused to remove the older.
    pub fn copies(&self) -> impl Iterator<Item = Vec<u8>> {
        self.paths.iter().rev().filter_map(|path| {
            let mut bytes = Vec::new();
            open(path, false).and_then(|mut file| file.read_to_end(&mut bytes)).ok().map(|_| bytes)
        })
    }

    /// Writes the whole ledger. It is called again when a write has failed, and then tries the other path first.
    pub fn replace(&mut self, blocks: &[u8]) {
        let failed = self.current.take().map(|(index, _)| index);
        for index in if failed == Some(0) { [1, 0] } else { [0, 1] } {
            let written = open(&self.paths[index], true).and_then(|file| {
                // The header goes last: it makes the other blocks count.
                file.write_all_at(&blocks[BLOCK..], BLOCK as u64)?;
                file.set_len(blocks.len() as u64)?;
                file.write_all_at(&blocks[..BLOCK], 0).map(|()| file)
            });
            if let Ok(file) = written {
                _ = fs::remove_file(&self.paths[1 - index]);
                self.current = Some((index, file));
                return;
            }
        }
        if failed.is_some() {
            let [disk, memory] = self.paths.each_ref().map(|path| path.display());
            log::error!("cannot write {disk} or {memory}; no task starts until there is room for one of them");
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.current.as_ref().ok_or(Errno::EAGAIN)?.1.write_all_at(bytes, offset)
    }

    pub fn descriptor(&self) -> Option<RawFd> {
        self.current.as_ref().map(|(_, file)| file.as_raw_fd())
    }
}

/// Anyone can make files in /dev/shm, and a ledger names processes to kill.
fn open(path: &Path, create: bool) -> io::Result<File> {
    let mut options = File::options();
    let file = options.read(true).write(true).create(create).custom_flags(libc::O_NOFOLLOW).open(path)?;
    let facts = file.metadata()?;
    let is_ours = facts.is_file() && facts.uid() == geteuid().as_raw();
    let is_trusted = !path.starts_with("/dev/shm") || (is_ours && facts.nlink() == 1);
    if is_trusted { Ok(file) } else { Err(Errno::EPERM.into()) }
}
