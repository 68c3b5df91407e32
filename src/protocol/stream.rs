//! The frames in which output travels with its two streams kept apart, for `logs` and for `run`.

/// A tag, then the length of the payload as four bytes, least significant first.
pub const HEADER: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Tag {
    /// From an attached client. An empty one closes the task's standard input.
    Stdin = 0,
    Stdout = 1,
    Stderr = 2,
    /// Output is missing here. The payload is the number of bytes, as eight bytes, least significant first.
    Gap = 3,
    /// All of an attempt's output has been sent. The payload is its number, as four bytes, least significant first.
    End = 4,
}

pub fn header(tag: Tag, length: u32) -> [u8; HEADER] {
    let [a, b, c, d] = length.to_le_bytes();
    [tag as u8, a, b, c, d]
}

/// Nothing if the tag is unknown.
pub fn parse_header([tag, length @ ..]: [u8; HEADER]) -> Option<(Tag, u32)> {
    let tag = [Tag::Stdin, Tag::Stdout, Tag::Stderr, Tag::Gap, Tag::End].get(usize::from(tag))?;
    Some((*tag, u32::from_le_bytes(length)))
}
