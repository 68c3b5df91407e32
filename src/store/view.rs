//! The store's keys and values: sled's, with the commits that it has yet to be given laid over them.

use std::{collections::BTreeMap, ops::Bound, sync::RwLockReadGuard};

use itertools::{EitherOrBoth, Itertools};
use serde::de::DeserializeOwned;
use sled::IVec;

use super::{Result, values::Value};
use crate::model::Raw;

/// Without a value, the key is deleted.
pub type Writes = BTreeMap<Raw, Option<Raw>>;

/// No commit is applied while it lasts, so a record of several keys is read whole.
pub struct View<'a> {
    pub db: &'a sled::Db,
    pub recent: RwLockReadGuard<'a, Writes>,
}

impl View<'_> {
    pub fn raw(&self, key: &[u8]) -> Result<Option<IVec>> {
        match self.recent.get(key) {
            Some(written) => Ok(written.as_ref().map(|value| value.0.as_slice().into())),
            None => Ok(self.db.get(key)?),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.raw(key)?.map(|first| Value::join(key, first, |part| self.raw(part))?.decode()).transpose()
    }

    /// From `first` up to, and not including, `end`.
    pub fn range(&self, first: &[u8], end: &[u8]) -> impl Iterator<Item = Result<(IVec, IVec)>> + use<'_> {
        let recent = self.recent.range::<[u8], _>((Bound::Included(first), Bound::Excluded(end)));
        let both = self.db.range(first..end).merge_join_by(recent, |stored, (key, _)| match stored {
            Ok((stored, _)) => stored[..].cmp(&key.0),
            Err(_) => std::cmp::Ordering::Less,
        });
        both.filter_map(|pair| match pair {
            EitherOrBoth::Left(stored) => Some(stored.map_err(Into::into)),
            EitherOrBoth::Right((key, value)) | EitherOrBoth::Both(_, (key, value)) => {
                Some(Ok((key.0.as_slice().into(), value.as_ref()?.0.as_slice().into())))
            }
        })
    }

    /// The keys that start with `prefix`.
    pub fn under(&self, prefix: &[u8]) -> impl Iterator<Item = Result<(IVec, IVec)>> + use<'_> {
        let end = match prefix.iter().rposition(|byte| *byte < u8::MAX) {
            Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
            None => vec![u8::MAX],
        };
        self.range(prefix, &end)
    }
}
