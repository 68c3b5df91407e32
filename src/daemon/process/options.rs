//! The daemon's arguments, and the settings that come of them and the configuration file.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{self, PathBuf},
};

use anyhow::{Context, Result, anyhow};

use crate::{
    model::{Cpus, Settings, Size},
    protocol::paths,
};

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The configuration file [default: $XDG_CONFIG_HOME/duly/duly.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The folder for the store and the logs [default: $XDG_STATE_HOME/duly]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// From the `--socket` that every command takes.
    #[arg(skip)]
    pub socket: Option<PathBuf>,
    /// The CPU budget, in place of the configured one
    #[arg(long, value_name = "N")]
    pub cpus: Option<Cpus>,
    /// The memory budget, in place of the configured one
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// Use the runner that listens here, and start none
    #[arg(long, value_name = "PATH")]
    pub runner_socket: Option<PathBuf>,
    /// Only check the configuration
    #[arg(long)]
    pub check: bool,
}

impl Options {
    /// The daemon leaves the folder that it was started in, which may then be removed or unmounted.
    pub fn absolute(mut self) -> io::Result<Self> {
        for path in [&mut self.config, &mut self.state, &mut self.socket, &mut self.runner_socket].into_iter().flatten()
        {
            *path = path::absolute(&path)?;
        }
        Ok(self)
    }

    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        if let Some(file) = self.config.clone().or_else(|| paths::user_config().ok()) {
            let bytes = match fs::read(&file) {
                Err(error) if error.kind() == ErrorKind::NotFound && self.config.is_none() => Vec::new(),
                read => read.with_context(|| format!("cannot read the configuration {}", file.display()))?,
            };
            settings = Settings::parse(&file.to_string_lossy(), &bytes).map_err(|fault| anyhow!(fault))?;
        }
        let settings =
            Settings { cpus: self.cpus.or(settings.cpus), memory: self.memory.or(settings.memory), ..settings };
        settings.check().map_err(|fault| anyhow!(fault))?;
        Ok(settings)
    }
}
