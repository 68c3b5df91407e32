//! How a record becomes bytes.
//!
//! A record is MessagePack: a struct is an array of its fields, and a variant is its name. So a stored type can gain a
//! variant, or a field at its end with `#[serde(default)]`, and older records still read. Any other change to it takes
//! a new `FORMAT`.
//!
//! Long values are split, because sled moves a large page to a file of its own, which it never syncs. A value starts
//! with `MARK` and the number of its further parts. Those follow it, under its key and their index.

use serde::{Serialize, de::DeserializeOwned};
use sled::IVec;

use super::{Error, Result, format1, keys::Key};

const PART: usize = 4000;
/// A value of format 1 starts with the number of its parts instead, and postcard writes no number like this.
const MARK: [u8; 2] = [0x80, 0];
/// The start of a value that has no further parts.
const WHOLE: [u8; 3] = [MARK[0], MARK[1], 0];

/// The keys and values that hold `record`.
pub fn split(key: Key, record: &impl Serialize, mut put: impl FnMut(Key, Vec<u8>)) {
    let mut whole = Vec::with_capacity(192);
    whole.extend(WHOLE);
    rmp_serde::encode::write(&mut whole, record).expect("records serialise");
    let Some((first, rest @ [_, ..])) = whole[WHOLE.len()..].split_at_checked(PART) else { return put(key, whole) };
    for (index, part) in (0u32..).zip(rest.chunks(PART)) {
        put([&key[..], &index.to_be_bytes()].concat(), part.into());
    }
    let count = postcard::to_stdvec(&rest.len().div_ceil(PART)).expect("numbers serialise");
    put(key, [&MARK, &count[..], first].concat());
}

pub fn has_parts(first: &[u8]) -> bool {
    first.strip_prefix(&MARK).unwrap_or(first).first() != Some(&0)
}

pub enum Value {
    Whole(IVec),
    Joined(Vec<u8>),
}

impl Value {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(rmp_serde::from_slice(match self {
            Self::Whole(bytes) => &bytes[WHOLE.len()..],
            Self::Joined(bytes) => bytes,
        })?)
    }

    /// The value that starts with `first`, given a way to fetch each further part by its key.
    pub fn join(key: &[u8], first: IVec, mut fetch: impl FnMut(&[u8]) -> Result<Option<IVec>>) -> Result<Self> {
        if first.starts_with(&WHOLE) {
            return Ok(Self::Whole(first));
        }
        let marked = first.strip_prefix(&MARK);
        let (count, start) = postcard::take_from_bytes::<u32>(marked.unwrap_or(&first))?;
        let mut bytes = start.to_vec();
        for index in 0..count {
            let part = fetch(&[key, &index.to_be_bytes()].concat())?;
            bytes.extend_from_slice(&part.ok_or_else(|| Error::Damaged("a part of a record is missing".into()))?);
        }
        Ok(Self::Joined(if marked.is_some() { bytes } else { format1::upgrade(key, &bytes)? }))
    }
}

/// The records in a range of keys, with their parts joined.
pub fn scan(mut pairs: impl Iterator<Item = Result<(IVec, IVec)>>) -> impl Iterator<Item = Result<(IVec, Value)>> {
    std::iter::from_fn(move || {
        let record = pairs.next()?.and_then(|(key, first)| {
            let next = |part: &[u8]| Ok(pairs.next().transpose()?.filter(|(key, _)| key == part).map(|pair| pair.1));
            Value::join(&key, first, next).map(|value| (key, value))
        });
        Some(record)
    })
}
