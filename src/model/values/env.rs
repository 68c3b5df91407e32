//! Environment variables.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::model::{Blob, Raw};

/// Variables sorted by name, as `NAME=value` entries that each end in a NUL; a table in documents.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "BTreeMap<String, Raw>")]
pub struct Env(pub Blob);

impl Env {
    /// The runner gives this variable to every command that it starts.
    pub const MARKER: &str = "DULY_TREE";

    pub fn new(variables: BTreeMap<String, Raw>) -> Result<Self, String> {
        for (name, value) in &variables {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(format!("{name:?} cannot be the name of a variable"));
            }
            if value.0.contains(&0) {
                return Err(format!("the variable {name:?} holds a NUL byte, which no program can receive"));
            }
        }
        Ok(Self::pack(variables.iter().map(|(name, value)| (name.as_str(), value.0.as_slice()))))
    }

    fn pack<'a>(variables: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut block = Vec::new();
        for (name, value) in variables {
            for part in [name.as_bytes(), b"=", value, b"\0"] {
                block.extend_from_slice(part);
            }
        }
        Self(block.into())
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.bytes().split(|byte| *byte == 0).filter_map(|entry| {
            let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
            Some((str::from_utf8(name).ok()?, &value[1..]))
        })
    }

    /// Without the variables that duly gave to a task, if this is the environment of one. They would mislead the tasks
    /// that it submits.
    pub fn without_task_variables(self) -> Self {
        let has = |wanted| self.variables().any(|(name, _)| name == wanted);
        if !has(Self::MARKER) {
            return self;
        }
        let cuda: &[_] = if has("DULY_GPU") { &["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"] } else { &[] };
        Self::pack(self.variables().filter(|(name, _)| !name.starts_with("DULY_") && !cuda.contains(name)))
    }

    /// These variables laid over `base`.
    pub fn over(&self, base: &Self) -> Self {
        Self::pack(base.variables().chain(self.variables()).collect::<BTreeMap<_, _>>())
    }
}

impl Serialize for Env {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return self.0.serialize(serializer);
        }
        serializer.collect_map(self.variables().map(|(name, value)| (name, Raw(value.into()))))
    }
}

impl<'de> Deserialize<'de> for Env {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Blob::deserialize(deserializer).map(Self);
        }
        Self::new(BTreeMap::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
