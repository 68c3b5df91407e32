//! Writing to the terminal: data to standard output, all else to standard error.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
};

use anyhow::Result;
use serde::de::DeserializeOwned;
use tabwriter::TabWriter;

use crate::cli::client::Answer;

/// `println!` that returns its error, so that a closed pipe ends the command and does not panic.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($arguments)*)
    }};
}

/// `eprintln!` that does not panic: with standard error closed, there is nowhere left to complain.
macro_rules! note {
    ($($arguments:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($arguments)*);
    }};
}
pub(in crate::cli) use note;
pub(in crate::cli) use say;

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Format {
    /// Print what the API returns
    #[arg(long, help_heading = None::<&str>)]
    pub json: bool,
}

impl Format {
    /// Prints the answer as it is with `--json`, and through `render` without.
    pub fn print<T: DeserializeOwned>(self, answer: &Answer, render: impl FnOnce(T) -> Result<()>) -> Result<()> {
        if self.json { Ok(json(answer)?) } else { render(answer.parse()?) }
    }
}

pub fn json(answer: &Answer) -> io::Result<()> {
    io::stdout().write_all(&[answer.0.trim_ascii_end(), b"\n"].concat())
}

/// A standard stream without Rust's buffer, which would search bulk output for line ends.
pub fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// Its columns and rows, if standard output is a terminal.
pub fn screen() -> Option<(usize, usize)> {
    console::Term::stdout().size_checked().map(|(rows, columns)| (columns.into(), rows.into()))
}

/// `1 task`, `2 tasks`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Aligned columns. Cells may be styled, and must be printable.
#[derive(Default)]
pub struct Table {
    header: Vec<&'static str>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: &[&'static str]) -> Self {
        Self { header: header.into(), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// A row of a table that has labels down its side, and no header.
    pub fn field(&mut self, label: &str, value: impl Display) {
        self.row([console::style(label).dim().to_string(), value.to_string()]);
    }

    /// Columns with nothing in them are left out. With a header, lines are cut to fit the terminal.
    pub fn print(&self) -> io::Result<()> {
        let columns = self.rows.first().map_or(0, Vec::len);
        let used: Vec<_> = (0..columns).filter(|column| self.rows.iter().any(|row| !row[*column].is_empty())).collect();
        self.print_columns(&used, true)
    }

    /// For a table that is printed in parts, each of which has every column.
    pub fn print_part(&self, with_header: bool) -> io::Result<()> {
        self.print_columns(&Vec::from_iter(0..self.rows.first().map_or(0, Vec::len)), with_header)
    }

    fn print_columns(&self, used: &[usize], with_header: bool) -> io::Result<()> {
        let header: Vec<_> = self.header.iter().map(|title| console::style(title).dim().to_string()).collect();
        let mut aligned = TabWriter::new(Vec::new()).ansi(true).minwidth(0);
        for row in with_header
            .then_some(&header)
            .into_iter()
            .chain(&self.rows)
            .filter(|row| !row.is_empty() && !used.is_empty())
        {
            writeln!(aligned, "{}", joined(used.iter().map(|column| &row[*column]), "\t"))?;
        }
        let aligned = aligned.into_inner().map_err(io::Error::other)?;
        let width = screen().filter(|_| !header.is_empty()).map(|(columns, _)| columns);
        let mut text = String::new();
        for line in String::from_utf8_lossy(&aligned).lines().map(str::trim_end) {
            text += &width.map_or(line.into(), |width| console::truncate_str(line, width, "…"));
            text.push('\n');
        }
        io::stdout().write_all(text.as_bytes())
    }
}
