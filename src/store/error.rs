//! What can go wrong with a store, and what to do about it.

use std::{
    io::{self, ErrorKind},
    path::Path,
};

use crate::model::{Command, Raw, WallTime};

/// The file in a store's folder in which the daemon keeps a recent export.
pub const EXPORT: &str = "export.jsonl";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a newer duly has written to it")]
    Newer,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("its disk is full, or its user is out of quota or inodes")]
    Full,
    #[error("it has been deleted or moved")]
    Removed,
    #[error(transparent)]
    Io(io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// What a panic of sled's means. It panics at some kinds of damage, and at some failed writes.
    pub fn from_panic(message: &str) -> Self {
        let is_named = |kind: &ErrorKind| message.contains(&format!("{kind:?}"));
        if FULL.iter().any(is_named) {
            Self::Full
        } else {
            Self::Damaged(format!("its log cannot be read ({message})"))
        }
    }

    /// What happened to the store in `folder`, and what to do about it.
    pub fn advice(&self, folder: &Path) -> String {
        let advice = match self {
            Self::Newer => "Run that duly, or a later one.".into(),
            Self::Damaged(_) => restoring(folder).unwrap_or(
                "Move that folder away. A cluster's node then copies it again; otherwise `duly import` a backup."
                    .into(),
            ),
            Self::Full => "Free some space. All that was acknowledged is still there.".into(),
            Self::Removed => "Unless you put it back, the next daemon starts with an empty queue.".into(),
            Self::Io(_) => "All that was acknowledged is still there.".into(),
        };
        format!("cannot use the store in {}: {self}. {advice}", folder.display())
    }
}

fn restoring(folder: &Path) -> Option<String> {
    let made = chrono::DateTime::<chrono::Utc>::from(folder.join(EXPORT).metadata().ok()?.modified().ok()?);
    let state = Raw::from(folder.parent()?.as_os_str().to_owned());
    let command = Command::Exact(vec!["duly".into(), "restore".into(), "--state".into(), state]);
    let made = WallTime::from(made).brief(WallTime::now());
    Some(format!("To set it aside and go on from the backup that duly made at {made}, run `{command}`"))
}

const FULL: [ErrorKind; 2] = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded];

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if FULL.contains(&error.kind()) { Self::Full } else { Self::Io(error) }
    }
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        use ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof};
        match error {
            // sled's copies of an error keep only its kind. It makes these kinds itself, of what it has read.
            sled::Error::Io(error) if !matches!(error.kind(), InvalidData | InvalidInput | Other | UnexpectedEof) => {
                error.into()
            }
            sled::Error::Corruption { .. } => Self::Damaged("its log does not match its checksums".into()),
            other => Self::Damaged(other.to_string()),
        }
    }
}

impl From<postcard::Error> for Error {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(format!("a record cannot be decoded ({error})"))
    }
}

impl From<rmp_serde::decode::Error> for Error {
    fn from(error: rmp_serde::decode::Error) -> Self {
        match error {
            // The record has fields that this duly does not know, and would drop.
            rmp_serde::decode::Error::LengthMismatch(_) => Self::Newer,
            other => Self::Damaged(format!("a record cannot be decoded ({other})")),
        }
    }
}
