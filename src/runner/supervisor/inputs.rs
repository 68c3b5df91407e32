//! Inputs and environments. A large one is held once, however many attempts have it.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::FileExt},
};

use nix::{
    fcntl::{FcntlArg, SealFlag, fcntl},
    sys::memfd::{MFdFlags, memfd_create},
};

use crate::{
    model::{Blob, Digest},
    protocol::runner::Launch,
};

/// What the daemon on the present connection has shared.
#[derive(Default)]
pub struct Inputs {
    blobs: HashMap<Digest, Blob>,
    /// For the blobs that have been some attempt's standard input.
    files: HashMap<Digest, File>,
}

impl Inputs {
    /// Keeps the shared blobs that the launch brings, and gives it those that it only names.
    pub fn complete(&mut self, launch: &mut Launch) {
        let mut blobs = launch.take_blobs();
        for (blob, digest) in blobs.iter_mut().zip(launch.shared) {
            if let Some(digest) = digest {
                let brought = || blob.take().expect("the daemon sends a blob before it only names it");
                *blob = Some(self.blobs.entry(digest).or_insert_with(brought).clone());
            }
        }
        launch.put_blobs(blobs);
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn forget(&mut self, digest: &Digest) {
        self.blobs.remove(digest);
        self.files.remove(digest);
    }

    /// The launch's standard input, if it has text for that.
    pub fn open_stdin(&mut self, launch: &Launch) -> io::Result<Option<File>> {
        let Some(text) = &launch.stdin else { return Ok(None) };
        let [.., digest] = launch.shared;
        let Some(digest) = digest.filter(|digest| self.blobs.contains_key(digest)) else {
            return memory_file(text.bytes()).map(Some);
        };
        let file = self.files.remove(&digest).map_or_else(|| memory_file(text.bytes()), Ok)?;
        // A file that is opened anew has an offset of its own.
        let reopened = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()));
        self.files.insert(digest, file);
        reopened.map(Some)
    }
}

/// It is sealed, so that no task can change what another reads.
fn memory_file(bytes: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create(c"stdin", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.write_all_at(bytes, 0)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK))?;
    Ok(file)
}
