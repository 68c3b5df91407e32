//! The file that makes a small commit durable with one write and one sync. Through sled it takes three of each, and
//! wakes a pool of threads, so commits gather here and go to sled together.
//!
//! An entry is a digest, a length and a commit's writes. The digest also covers the number of batches that sled has
//! had, so each batch voids the entries before it.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use super::{Result, folder, view::Writes};
use crate::model::{Digest, Raw};

const NAME: &str = "journal";
const SIZE: usize = 128 << 10;

pub struct Journal {
    file: File,
    /// How many batches sled has had.
    batches: u64,
    end: usize,
}

/// The writes that sled's batches do not hold, and their entries: those before the first that is void or torn.
pub fn read(folder: &Path, batches: u64) -> Result<(Writes, Vec<u8>)> {
    let bytes = folder::read_if_there(&folder.join(NAME))?;
    let (mut writes, mut rest) = (Writes::new(), &bytes[..]);
    while let Ok(((digest, entry), after)) = postcard::take_from_bytes::<(Digest, &[u8])>(rest)
        && digest == seal(batches, entry)
    {
        writes.extend(postcard::from_bytes::<Writes>(entry)?);
        rest = after;
    }
    Ok((writes, bytes[..bytes.len() - rest.len()].into()))
}

impl Journal {
    /// Goes on after these entries, and wipes whatever followed them. Once every block has been written, a sync has no
    /// metadata to wait for, and a full disk cannot fail it.
    pub fn open(folder: &Path, batches: u64, mut entries: Vec<u8>) -> Result<Self> {
        let (file, end) =
            (File::options().write(true).create(true).truncate(false).open(folder.join(NAME))?, entries.len());
        entries.resize(SIZE, 0);
        file.write_all_at(&entries, 0)?;
        file.sync_all()?;
        File::open(folder)?.sync_all()?;
        Ok(Self { file, batches, end })
    }

    /// Returns once the writes are durable, or says at once that there is no room for them.
    pub fn append(&mut self, writes: &Writes) -> Result<bool> {
        let size = postcard::experimental::serialized_size(writes)?;
        if self.end + size + size_of::<(Digest, usize)>() > SIZE {
            return Ok(false);
        }
        let entry = Raw(postcard::to_extend(writes, Vec::with_capacity(size))?);
        let bytes = postcard::to_stdvec(&(seal(self.batches, &entry.0), entry))?;
        self.file.write_all_at(&bytes, self.end as u64)?;
        self.file.sync_data()?;
        self.end += bytes.len();
        Ok(true)
    }

    /// Starts again, and returns the number of the batch that must now take all that it held.
    pub fn restart(&mut self) -> u64 {
        (self.batches, self.end) = (self.batches + 1, 0);
        self.batches
    }
}

fn seal(batches: u64, entry: &[u8]) -> Digest {
    Digest::of(&(batches, Digest::of_bytes(entry)))
}
