//! Writing one attempt's log.

use std::{
    fs::File,
    io::{self, ErrorKind, IoSlice},
    os::fd::OwnedFd,
    thread,
};

use nix::sys::uio::pwritev;

use super::{
    Logs,
    layout::{Extent, MARK},
};
use crate::{
    model::{AttemptId, Owner, Size},
    protocol::stream::{HEADER, Tag, header},
};

pub struct Writer {
    logs: Logs,
    attempt: AttemptId,
    owner: Owner,
    /// Holds the place of `file`, so that output is never lost for want of a descriptor.
    placeholder: Option<OwnedFd>,
    file: Option<File>,
    extent: Extent,
    /// Bytes of output in each of the file's blocks.
    kept: Vec<u32>,
    /// The count of output at the end of the last frame, and at the next look at the disk.
    stored_to: u64,
    check_disk_at: u64,
    trouble: Option<io::Error>,
}

impl Writer {
    pub fn new(logs: &Logs, attempt: AttemptId, owner: Owner, limit: Size, placeholder: OwnedFd) -> Self {
        Self {
            logs: logs.clone(),
            attempt,
            owner,
            placeholder: Some(placeholder),
            file: None,
            extent: Extent { limit: limit.0, ..Extent::default() },
            kept: Vec::new(),
            stored_to: 0,
            check_disk_at: 0,
            trouble: None,
        }
    }

    /// What cannot be stored is counted, and the task goes on.
    pub fn append(&mut self, tag: Tag, bytes: &[u8]) {
        let output = self.extent.output + bytes.len() as u64;
        let stored = self.store(tag, bytes);
        self.extent.output = output;
        let described = self.file.as_ref().map_or(Ok(()), |file| self.extent.write(file));
        self.trouble = stored.and(described).err().or(self.trouble.take());
    }

    fn store(&mut self, tag: Tag, mut bytes: &[u8]) -> io::Result<()> {
        if self.extent.output >= self.check_disk_at {
            self.check_disk_at = self.extent.output + self.logs.grant(&self.owner, bytes.len() as u64)?;
        }
        self.placeholder = None;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::create(self.logs.path(self.attempt))?),
        };
        while !bytes.is_empty() {
            let extent = self.extent;
            let at = extent.next_frame(extent.end);
            let marked = if extent.opens_block(at) || self.stored_to != extent.output { MARK } else { 0 };
            let (piece, rest) = bytes.split_at(bytes.len().min((extent.room(at) - marked) as usize - HEADER));
            let (mark, count, frame) =
                (header(Tag::Gap, 8), extent.output.to_le_bytes(), header(tag, piece.len() as u32));
            let parts = [&mark[..], &count, &frame, piece].map(IoSlice::new);
            let length = marked + (HEADER + piece.len()) as u64;
            if pwritev(&*file, &parts[if marked > 0 { 0 } else { 2 }..], extent.offset(at) as _)? as u64 != length {
                return Err(ErrorKind::StorageFull.into());
            }
            if extent.opens_ring(at) {
                // The first half of the log is final. Syncing it now shortens the sync that the result waits for.
                let path = self.logs.path(self.attempt);
                _ = thread::Builder::new().spawn(move || File::open(path)?.sync_data());
            }
            let place = extent.place(at) as usize;
            self.kept.resize(self.kept.len().max(place + 1), 0);
            self.kept[place] = piece.len() as u32 + if extent.opens_block(at) { 0 } else { self.kept[place] };
            self.stored_to = extent.output + piece.len() as u64;
            (self.extent.end, self.extent.output, bytes) = (at + length, self.stored_to, rest);
        }
        Ok(())
    }

    pub fn output(&self) -> Size {
        Size(self.extent.output)
    }

    pub fn dropped(&self) -> Size {
        self.output() - self.kept.iter().map(|bytes| Size((*bytes).into())).sum()
    }

    pub fn trouble(&self) -> Option<String> {
        self.trouble.as_ref().map(|error| format!("some of its output was not stored: {error}"))
    }

    /// The work that makes the log durable, if there is a log.
    pub fn into_sync(self) -> Option<impl FnOnce() -> io::Result<()>> {
        let (file, logs) = (self.file?, self.logs);
        Some(move || file.sync_data().and_then(|()| logs.folder().sync_all()))
    }
}
