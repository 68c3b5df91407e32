//! How much memory a document would take once parsed, found without parsing it into anything. Three bytes of JSON can
//! become a task of 500, and two bytes of TOML a table of 1,000.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::footprint::{TASK_MEMORY, string_memory};
use crate::model::Size;

/// JSON that is shorter than this cannot reach the limit, and is not measured.
const SHORT_JSON: usize = 2 << 20;
const LIST_MEMORY: usize = 16;
/// An entry of a table such as `env`, beside its two strings.
const ENTRY_MEMORY: usize = 48;
/// `needs` stays a B-tree, which has a whole node however few its entries.
const NEEDS_MEMORY: usize = 330;
/// A longer string is likely to be refused, by a message that quotes and escapes it. That does not hold for `stdin`.
const LONG_STRING: usize = 1 << 20;
const QUOTED_COPIES: usize = 24;

/// Up to the first fault in the syntax, which is for the parser to report.
pub fn parsed_json_size(text: &[u8]) -> Size {
    let mut total = 0;
    if text.len() >= SHORT_JSON {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut values = serde_json::Deserializer::from_slice(text);
        // JSON Lines has one value after another.
        while (Meter { total: &mut total, place: Place::Element }).deserialize(&mut values).is_ok() {}
    }
    Size(total as u64)
}

/// Every table starts with one of these characters. Counting those inside strings too only errs on the safe side.
pub fn parsed_toml_size(text: &[u8]) -> Size {
    const TABLE_MEMORY: usize = 1_200 + TASK_MEMORY;
    const MEMORY_PER_BYTE: usize = 80;
    let tables = text.windows(2).filter(|pair| b"[{.".contains(&pair[0]) && pair != b"[[").count();
    Size((tables * TABLE_MEMORY + text.len() * MEMORY_PER_BYTE) as u64)
}

struct Meter<'a> {
    total: &'a mut usize,
    place: Place,
}

/// Where a value stands, which decides what it becomes.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// In a list, or at the top. An object there is taken for a task.
    Element,
    Field,
    Stdin,
    Needs,
}

impl<'de> DeserializeSeed<'de> for Meter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E: Error>(self $(, _: $type)?) -> Result<(), E> {
            *self.total += if self.place == Place::Element { size_of::<String>() } else { 0 };
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Meter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_unit(), visit_bool(bool), visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        let handle = if self.place == Place::Element { 0 } else { size_of::<String>() };
        *self.total += if self.place == Place::Stdin { text.len() + 80 } else { text_memory(text) - handle };
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        // serde also takes a list for a struct.
        *self.total += if self.place == Place::Element { TASK_MEMORY } else { LIST_MEMORY };
        while items.next_element_seed(Meter { total: self.total, place: Place::Element })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        *self.total += match self.place {
            Place::Element => TASK_MEMORY,
            Place::Needs => NEEDS_MEMORY,
            Place::Field | Place::Stdin => 0,
        };
        while let Some(key) = entries.next_key::<String>()? {
            if self.place != Place::Element || key.len() > LONG_STRING {
                *self.total += ENTRY_MEMORY + text_memory(&key);
            }
            let place = match (self.place, key.as_str()) {
                (Place::Needs, _) => Place::Field,
                (Place::Stdin, "base64") | (_, "stdin") => Place::Stdin,
                (_, "needs") => Place::Needs,
                _ => Place::Field,
            };
            entries.next_value_seed(Meter { total: self.total, place })?;
        }
        Ok(())
    }
}

fn text_memory(text: &str) -> usize {
    string_memory(text.len()) * if text.len() > LONG_STRING { QUOTED_COPIES } else { 1 }
}
