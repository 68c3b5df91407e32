//! Results that no daemon has committed, and the mark of a clean exit. Both live in one file, replaced whole.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{
    model::{AttemptId, Incarnation},
    protocol::{
        runner::{Finished, VERSION},
        runner_v1,
    },
};

const FILE: &str = "results";
const CLEAN_EXITS_KEPT: usize = 64;

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    clean: Vec<Incarnation>,
    finished: Vec<Finished>,
}

pub struct Results {
    path: PathBuf,
    /// Files and folders of older runners. They are removed once their contents are in this file.
    inherited: Vec<PathBuf>,
    pub finished: BTreeMap<AttemptId, Finished>,
    pub clean: Vec<Incarnation>,
    /// Whether `finished` has changed since it was last saved, and whether that save held any.
    changed: bool,
    file_holds_some: bool,
    saving: bool,
    pub retry_at: Option<Instant>,
}

impl Results {
    pub fn load(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join(FILE);
        let Contents { clean, finished } = read(&path, VERSION)?.unwrap_or_default();
        let file_holds_some = !finished.is_empty();
        let finished = finished.into_iter().map(|result| (result.attempt, result)).collect();
        let inherited = Vec::new();
        Ok(Self { path, inherited, finished, clean, changed: false, file_holds_some, saving: false, retry_at: None })
    }

    /// Takes over the results file of an older runner that has ended.
    pub fn inherit_file(&mut self, folder: &Path, version: u32) -> anyhow::Result<()> {
        let path = folder.join(FILE);
        if let Some(Contents { clean, finished }) = read(&path, version)? {
            self.inherit(path, &clean, finished);
        }
        Ok(())
    }

    /// Takes over what was read from `source`.
    pub fn inherit(&mut self, source: PathBuf, clean: &[Incarnation], finished: impl IntoIterator<Item = Finished>) {
        self.clean.retain(|incarnation| !clean.contains(incarnation));
        self.clean.extend(clean);
        finished.into_iter().for_each(|result| self.keep(result));
        self.inherited.push(source);
        (self.changed, self.file_holds_some) = (true, true);
    }

    pub fn keep(&mut self, result: Finished) {
        self.finished.insert(result.attempt, result);
        self.changed = true;
    }

    pub fn forget(&mut self, attempt: AttemptId) {
        self.changed |= self.finished.remove(&attempt).is_some();
    }

    /// The save that is due, if any. A connected daemon commits results itself, so the file is then written only to
    /// remove results from it.
    pub fn next_save(&mut self, connected: bool, now: Instant) -> Option<impl FnOnce() -> io::Result<()> + use<>> {
        self.retry_at.take_if(|at| *at <= now);
        let matters = self.file_holds_some || (!connected && !self.finished.is_empty());
        (self.changed && matters && !self.saving && self.retry_at.is_none()).then(|| self.save())
    }

    pub fn saved(&mut self, result: io::Result<()>, now: Instant) {
        self.saving = false;
        if let Err(error) = result {
            log::warn!("cannot write {}: {error}", self.path.display());
            // A deleted folder does not come back, and a runner that kept trying would never exit.
            if error.kind() != ErrorKind::NotFound {
                (self.changed, self.file_holds_some) = (true, true);
                self.retry_at = Some(now + Duration::from_secs(5));
            }
        }
    }

    /// Vouches that this incarnation started no attempt but those that were committed or are in the file.
    pub fn exit_cleanly(&mut self, incarnation: Incarnation) -> anyhow::Result<()> {
        self.clean.push(incarnation);
        self.clean.drain(..self.clean.len().saturating_sub(CLEAN_EXITS_KEPT));
        self.save()().with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn save(&mut self) -> impl FnOnce() -> io::Result<()> + use<> {
        (self.changed, self.saving, self.file_holds_some) = (false, true, !self.finished.is_empty());
        let contents = Contents { clean: self.clean.clone(), finished: self.finished.values().cloned().collect() };
        let bytes = rmp_serde::to_vec(&contents).expect("results serialise");
        let (path, inherited) = (self.path.clone(), self.inherited.clone());
        move || {
            let temporary = path.with_extension("new");
            let mut file = File::create(&temporary)?;
            file.write_all(&bytes)?;
            file.sync_data()?;
            fs::rename(temporary, &path)?;
            File::open(path.with_file_name("."))?.sync_all()?;
            inherited.into_iter().for_each(|path| _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)));
            Ok(())
        }
    }
}

fn read(path: &Path, version: u32) -> anyhow::Result<Option<Contents>> {
    let contents = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes if version == 1 => runner_v1::decode_results(&bytes?),
        bytes => rmp_serde::from_slice(&bytes?).map_err(Into::into),
    };
    contents.map(Some).with_context(|| {
        format!("{} is damaged; remove it, and the attempts that it held are reported as lost", path.display())
    })
}
