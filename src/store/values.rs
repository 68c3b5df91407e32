//! Long values are split, because sled moves a large page to a file of its own, which it never syncs.
//!
//! A value starts with the number of its further parts. Those follow it, under its key and their index.

use std::ops::Deref;

use serde::{Serialize, de::DeserializeOwned};
use sled::IVec;

use super::{Error, Result, keys::Key};

const PART: usize = 4000;

/// The keys and values that hold `record`.
pub fn split(key: Key, record: &impl Serialize, mut put: impl FnMut(Key, Vec<u8>)) {
    let mut whole = Vec::with_capacity(128);
    whole.push(0);
    let whole = postcard::to_extend(record, whole).expect("records serialise");
    if whole[1..].len() <= PART {
        return put(key, whole);
    }
    let (first, rest) = whole[1..].split_at(PART);
    for (index, part) in (0u32..).zip(rest.chunks(PART)) {
        put([&key[..], &index.to_be_bytes()].concat(), part.into());
    }
    let count = postcard::to_stdvec(&rest.len().div_ceil(PART)).expect("numbers serialise");
    put(key, [&count, first].concat());
}

pub fn has_parts(first: &[u8]) -> bool {
    first.first() != Some(&0)
}

pub enum Value {
    Whole(IVec),
    Joined(Vec<u8>),
}

impl Deref for Value {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Whole(bytes) => &bytes[1..],
            Self::Joined(bytes) => bytes,
        }
    }
}

impl Value {
    /// The record or, as postcard reads no further than it must, its first fields.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(postcard::from_bytes(self)?)
    }

    /// The value that starts with `first`, given a way to fetch each further part by its key.
    pub fn join(key: &[u8], first: IVec, mut fetch: impl FnMut(&[u8]) -> Result<Option<IVec>>) -> Result<Self> {
        let (count, start) = postcard::take_from_bytes::<u32>(&first)?;
        if count == 0 {
            return Ok(Self::Whole(first));
        }
        let mut bytes = start.to_vec();
        for index in 0..count {
            let part = fetch(&[key, &index.to_be_bytes()].concat())?;
            bytes.extend_from_slice(&part.ok_or_else(|| Error::Damaged("a part of a record is missing".into()))?);
        }
        Ok(Self::Joined(bytes))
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
