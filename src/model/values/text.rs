//! Helpers for values that people type and read.

use std::borrow::Cow;

/// The text with control characters escaped, so that a terminal shows it and does not obey it.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(obeyed) {
        return text.into();
    }
    text.chars().map(|c| if obeyed(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// `; did you mean "x"?` for the known word nearest to a mistyped one, or nothing if none is near.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LONGEST_COMPARED: usize = 100;
    const NEAR: f64 = 0.75;
    let comparable = |word: &&str| word.len().max(typed.len()) <= LONGEST_COMPARED;
    let scored = known.into_iter().filter(comparable).map(|word| (strsim::jaro_winkler(typed, word), word));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, word)) if score >= NEAR => format!("; did you mean {word:?}?"),
        _ => String::new(),
    }
}

/// Reads and writes a type in documents through its `FromStr` and `Display`. A bare number is handed to `FromStr`
/// too, whose error then says what is missing.
macro_rules! serde_as_text {
    ($type:ty, $expected:literal) => {
        impl $type {
            fn from_document<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = deserializer.deserialize_any($crate::model::Scalar($expected))?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "description": $expected })
            }
        }
    };
}
pub(in crate::model) use serde_as_text;

/// Visits a string or a number, as text.
pub(in crate::model) struct Scalar(pub &'static str);

impl serde::de::Visitor<'_> for Scalar {
    type Value = String;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}
