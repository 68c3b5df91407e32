//! A log's file: an `Extent`, then blocks of `stream` frames.
//!
//! The first half of the blocks that the limit allows is written once, and the rest is a ring, so the start and the
//! end of the output are kept. No frame crosses a block's edge. Each block opens with a mark: a `Gap` frame that
//! holds the number of bytes printed before it. So a reader can start at any block and know what it missed. A mark
//! also follows output that could not be stored.

use std::{fs::File, io, os::unix::fs::FileExt};

use crate::protocol::stream::HEADER;

pub const MARK: u64 = HEADER as u64 + 8;
pub const LARGEST_BLOCK: u64 = 256 << 10;
const EXTENT: usize = 24;

#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub limit: u64,
    /// Where the frames end. Positions count on as if there were no ring.
    pub end: u64,
    /// Bytes printed, stored or not.
    pub output: u64,
}

impl Extent {
    pub fn read(file: &File) -> io::Result<Self> {
        let mut bytes = [[0; 8]; 3];
        file.read_exact_at(bytes.as_flattened_mut(), 0)?;
        let [limit, end, output] = bytes.map(u64::from_le_bytes);
        Ok(Self { limit, end, output })
    }

    pub fn write(self, file: &File) -> io::Result<()> {
        file.write_all_at([self.limit, self.end, self.output].map(u64::to_le_bytes).as_flattened(), 0)
    }

    fn block(self) -> u64 {
        (self.limit / 32).clamp(64, LARGEST_BLOCK)
    }

    /// How many blocks are written once, and how many the ring has.
    fn parts(self) -> (u64, u64) {
        let blocks = (self.limit.saturating_sub(EXTENT as u64) / self.block()).max(3);
        (blocks / 2, blocks - blocks / 2)
    }

    /// Which of the file's blocks holds this position.
    pub fn place(self, position: u64) -> u64 {
        let ((head, ring), index) = (self.parts(), position / self.block());
        if index < head { index } else { head + (index - head) % ring }
    }

    pub fn offset(self, position: u64) -> u64 {
        EXTENT as u64 + self.place(position) * self.block() + position % self.block()
    }

    /// The bytes from here to the block's edge.
    pub fn room(self, position: u64) -> u64 {
        self.block() - position % self.block()
    }

    pub fn opens_block(self, position: u64) -> bool {
        position.is_multiple_of(self.block())
    }

    pub fn opens_ring(self, position: u64) -> bool {
        position == self.parts().0 * self.block()
    }

    /// Where the frame after one that ends here starts: a block's last few bytes stay unused.
    pub fn next_frame(self, position: u64) -> u64 {
        let room = self.room(position);
        if room > MARK + HEADER as u64 { position } else { position + room }
    }

    /// This position or, if the ring has overwritten it, the oldest after it that is still there.
    pub fn still_held(self, position: u64) -> u64 {
        let (head, ring) = self.parts();
        let oldest = self.end.div_ceil(self.block()).saturating_sub(ring) * self.block();
        if position / self.block() < head { position } else { position.max(oldest) }
    }
}
