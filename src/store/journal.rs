//! The file that makes a small commit durable with one write and one sync. Through sled it takes three of each, and
//! wakes a pool of threads, so commits gather here and go to sled together.
//!
//! An entry is a digest, a length and a commit's writes. The digest also covers the number of batches that sled has
//! had, so each batch voids the entries before it, and the file is never cleared.

use std::{fs::File, io::Read, os::unix::fs::FileExt, path::Path};

use super::{Result, view::Writes};
use crate::model::{Digest, Raw};

const SIZE: usize = 128 << 10;

pub struct Journal {
    file: File,
    /// How many batches sled has had.
    batches: u64,
    end: usize,
}

impl Journal {
    /// With the writes that sled's batches do not hold. They end before the first entry that is void or torn.
    pub fn open(folder: &Path, batches: u64) -> Result<(Self, Writes)> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(folder.join("journal"))?;
        let mut bytes = Vec::with_capacity(SIZE);
        (&file).read_to_end(&mut bytes)?;
        // With every block written once, a sync has no metadata to wait for, and a full disk cannot fail it.
        file.write_all_at(&vec![0; SIZE.saturating_sub(bytes.len())], bytes.len() as u64)?;
        file.sync_all()?;
        File::open(folder)?.sync_all()?;

        let (mut writes, mut rest) = (Writes::new(), &bytes[..]);
        while let Ok(((digest, entry), after)) = postcard::take_from_bytes::<(Digest, &[u8])>(rest)
            && digest == seal(batches, entry)
        {
            writes.extend(postcard::from_bytes::<Writes>(entry)?);
            rest = after;
        }
        Ok((Self { file, batches, end: bytes.len() - rest.len() }, writes))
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
