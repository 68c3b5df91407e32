//! The frames in which output travels with its two streams kept apart, for `logs` and for `run`.
//!
//! A frame is a header and a payload of at most `MAX_PAYLOAD` bytes. A log is `Stdout`, `Stderr` and `Gap` frames,
//! and then `End` unless the attempt is still running.
//!
//! # An attached client
//!
//! - It sends nothing until it has read the answer to its upgrade. From then on it talks to the runner, so a restart
//!   of the daemon does not disturb it.
//! - If it attached with `?setup=true`, it sends one `Setup` frame in one write, and nothing more. A descriptor that
//!   comes with the frame (`SCM_RIGHTS`) becomes the task's standard input, which is otherwise empty.
//! - Otherwise it sends `Stdin` frames, and an empty one at the end of its input. The runner takes them only as fast as
//!   the task reads, so the client must go on reading while a write is blocked.
//! - Each attempt reads from where the last stopped. A task that has a `stdin` of its own gets that instead.
//! - It receives every byte of output, and never a `Gap`. While it does not read, the task's writes block.
//! - `End` follows each attempt, even one that could not start. It can arrive before the daemon has the result, and
//!   the result before it: ask the API how the attempt ended, and whether another follows on the same socket. A task
//!   that ends with no attempt (cancelled in the queue, blocked) sends nothing, so watch the API meanwhile.
//! - Closing the socket, or shutting down its writing half, cancels the task unless it has finished.
//! - The runner closes the socket only if it stops or dies, on a frame that it does not expect, when another client
//!   attaches to the task, or when its user has too many. Between attempts nothing is lost by that, and the client may
//!   attach again.

/// For `POST /v1/tasks/{id}/attach`.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct AttachQuery {
    /// The client sends a `Setup` frame, and no `Stdin` frames.
    pub setup: bool,
}

/// A flag of `Setup`: the task's two streams are one pipe, which keeps their order. All its output is then `Stdout`.
pub const MERGE_STREAMS: u8 = 1;

/// A tag, then the length of the payload as four bytes, least significant first.
pub const HEADER: usize = 5;

pub const MAX_PAYLOAD: usize = 1 << 20;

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
    /// From an attached client. The payload is one byte of flags.
    Setup = 5,
}

pub fn header(tag: Tag, length: u32) -> [u8; HEADER] {
    let [a, b, c, d] = length.to_le_bytes();
    [tag as u8, a, b, c, d]
}

/// Nothing if the tag is unknown.
pub fn parse_header([tag, length @ ..]: [u8; HEADER]) -> Option<(Tag, u32)> {
    let tag = [Tag::Stdin, Tag::Stdout, Tag::Stderr, Tag::Gap, Tag::End, Tag::Setup].get(usize::from(tag))?;
    Some((*tag, u32::from_le_bytes(length)))
}

/// What stands for a gap where output is plain text.
pub fn gap_line(missing: u64) -> String {
    format!("\n[duly: {missing} bytes are missing here]\n")
}

/// Appends a frame to `buffer`.
pub fn push(tag: Tag, payload: &[u8], buffer: &mut Vec<u8>) {
    buffer.extend(header(tag, payload.len() as u32));
    buffer.extend_from_slice(payload);
}

/// The tag and payload of the first frame in `bytes`, if all of it is there and its tag is known.
pub fn split(bytes: &[u8]) -> Option<(Tag, &[u8])> {
    let (header, rest) = bytes.split_first_chunk()?;
    let (tag, length) = parse_header(*header)?;
    Some((tag, rest.get(..length as usize)?))
}
