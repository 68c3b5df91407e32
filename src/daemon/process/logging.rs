//! The daemon's and the runner's own log, on standard error.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use log::Level;

/// Names the file behind standard error, if it is duly's to keep small.
pub const FILE_VARIABLE: &str = "DULY_LOG_FILE";
const LIMIT: u64 = 1 << 20;

pub fn start() {
    let mut logger = env_logger::Builder::from_env(env_logger::Env::new().filter_or("DULY_LOG", "duly=info"));
    let in_journal = env::var_os("JOURNAL_STREAM").is_some();
    let file = env::var_os(FILE_VARIABLE).map(PathBuf::from);
    logger.format(move |out, record| {
        if let Some(file) = &file {
            rotate(file).ok();
        }
        match record.level() {
            // The journal has the time already, and reads the priority from this prefix.
            Level::Error if in_journal => writeln!(out, "<3>{}", record.args()),
            Level::Warn if in_journal => writeln!(out, "<4>{}", record.args()),
            _ if in_journal => writeln!(out, "<6>{}", record.args()),
            level => writeln!(out, "{} {level:5} {}", out.timestamp_seconds(), record.args()),
        }
    });
    logger.init();
}

/// Moves a full log's text to `*.log.old`. The file itself stays, because the runner has it open too.
pub fn rotate(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.len() > LIMIT {
        // On a full disk the copy fails, and the room is needed all the more.
        fs::copy(path, path.with_extension("log.old")).ok();
        File::create(path)?;
    }
    Ok(())
}
