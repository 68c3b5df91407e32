//! Reading TOML, JSON and JSON Lines, with errors that name the place and the cause.

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::model::{JobSpec, MAX_JOB_TASKS, Refusal, suggestion};

/// The bytes of a file as text, without a byte order mark. `file` is its name, for messages.
pub fn text<'a>(file: &str, bytes: &'a [u8]) -> Result<&'a str, String> {
    let not_utf8 =
        |offset| format!("{file}:{}: this is not UTF-8 text; save the file as UTF-8", line_at(bytes, offset));
    let text = str::from_utf8(bytes).map_err(|error| not_utf8(error.valid_up_to()))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

pub fn toml<T: DeserializeOwned>(file: &str, text: &str) -> Result<T, String> {
    // TOML keeps the carriage returns inside a string of several lines, where they would break a script.
    let text = &text.replace("\r\n", "\n");
    toml::from_str(text).map_err(|error| {
        let Some(span) = error.span() else { return format!("{file}: {}", plain(error.message())) };
        let line = line_at(text.as_bytes(), span.start);
        let written: String = text.lines().nth(line - 1).unwrap_or_default().trim().chars().take(80).collect();
        let unseen = if written.contains('\u{a0}') { "; the line has a no-break space, so type it again" } else { "" };
        format!("{file}:{line}: {} (in `{written}`){unseen}", plain(error.message().trim()))
    })
}

/// `first_line` is the line of the file, from 1, on which `text` starts.
pub fn json<T: DeserializeOwned>(file: &str, first_line: usize, text: &str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| {
        // Tracking the path is slow, so only a second reading of what failed does it.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let message = error.to_string();
        let path = tracked.err().filter(|_| error.is_data()).map(|error| error.path().to_string());
        let path = path
            .filter(|path| path != "." && !message.contains(&format!("`{path}`")))
            .map(|path| format!(" (in {path})"))
            .unwrap_or_default();
        let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
        format!("{file}:{}: {}{path}", first_line + error.line().max(1) - 1, plain(message))
    })
}

/// The lines that are not blank, each with its number.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())
}

/// The same for text that need not be UTF-8, such as the names of files.
pub fn byte_lines(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).split(|byte| *byte == b'\n');
    let numbered = (1..).zip(lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)));
    numbered.filter(|(_, line)| !line.trim_ascii().is_empty())
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// Puts words in the place of Rust's types, and the nearest known field in the place of serde's list of them all.
pub fn plain(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((found, "u32" | "u64")) => return format!("{found}, expected a whole number from 0 up"),
        Some((found, "i32")) => return format!("{found}, expected a whole number"),
        Some((found, "f64")) => return format!("{found}, expected a number"),
        // TOML takes a bare word for the literal that it starts like.
        Some((found, "`nan`" | "`inf`" | "`true`" | "`false`")) => return format!("{found}; text needs quotes"),
        Some((_, "`=`")) => return "this is read as TOML, and is not of the form key = value".into(),
        _ => {}
    }
    let unknown = message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected "));
    let Some((field, known)) = unknown else { return message.into() };
    match suggestion(field, known.split('`').skip(1).step_by(2)) {
        hint if hint.is_empty() => format!("unknown field {field:?}; expected {}", known.replace('`', "")),
        hint => format!("unknown field {field:?}{hint}"),
    }
}

/// A job in a file, in any of its forms.
pub struct JobFile<'a> {
    file: &'a str,
    text: &'a str,
    form: Form,
}

enum Form {
    Toml,
    Json,
    /// Of tasks.
    JsonList,
    JsonLines,
}

impl<'a> JobFile<'a> {
    pub fn new(file: &'a str, bytes: &'a [u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Probe {
            tasks: Option<IgnoredAny>,
        }
        let text = text(file, bytes)?;
        let form = match lines(text).next() {
            Some((_, first)) if first.trim_start().starts_with('{') => match serde_json::from_str(first) {
                Ok(Probe { tasks: None }) => Form::JsonLines,
                // A broken task on the first line is reported as one.
                Err(_) if first.trim_end().ends_with('}') && !text.contains("\"tasks\"") => Form::JsonLines,
                _ => Form::Json,
            },
            _ if text.trim_start().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{')) => {
                Form::JsonList
            }
            _ => Form::Toml,
        };
        Ok(Self { file, text, form })
    }

    pub fn job(&self) -> Result<JobSpec, String> {
        match self.form {
            Form::Toml => toml(self.file, self.text),
            Form::Json => json(self.file, 1, self.text),
            Form::JsonList => Ok(JobSpec { tasks: json(self.file, 1, self.text)?, ..JobSpec::default() }),
            Form::JsonLines if lines(self.text).nth(MAX_JOB_TASKS).is_some() => {
                Err(format!("{}: the job has more tasks than the limit of {MAX_JOB_TASKS}", self.file))
            }
            Form::JsonLines => {
                let tasks = lines(self.text).map(|(number, line)| json(self.file, number, line));
                Ok(JobSpec { tasks: tasks.collect::<Result<_, _>>()?, ..JobSpec::default() })
            }
        }
    }

    /// The refusal of this file's job, with the file and line at fault put first.
    pub fn locate(&self, refusal: Refusal) -> Refusal {
        let line = refusal.task_index.and_then(|index| self.line_of(index));
        let place = line.map_or(self.file.into(), |line| format!("{}:{line}", self.file));
        Refusal { message: format!("{place}: {}", refusal.message), ..refusal }
    }

    fn line_of(&self, index: usize) -> Option<usize> {
        #[derive(Deserialize)]
        struct Tasks<T> {
            tasks: Vec<T>,
        }
        let offset_in = |tasks: Vec<&serde_json::value::RawValue>| {
            Some(tasks.get(index)?.get().as_ptr().addr() - self.text.as_ptr().addr())
        };
        let offset = match self.form {
            Form::JsonLines => return lines(self.text).nth(index).map(|(number, _)| number),
            Form::Toml => {
                toml::from_str::<Tasks<toml::Spanned<IgnoredAny>>>(self.text).ok()?.tasks.get(index)?.span().start
            }
            Form::Json => offset_in(serde_json::from_str::<Tasks<_>>(self.text).ok()?.tasks)?,
            Form::JsonList => offset_in(serde_json::from_str(self.text).ok()?)?,
        };
        Some(line_at(self.text.as_bytes(), offset))
    }
}
