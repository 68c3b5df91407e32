//! The times of a story's steps, over all its rounds.

use crate::rig::{
    daemon::Daemon,
    samples::{Samples, seconds},
};

#[derive(Default)]
pub struct Steps(pub Vec<(String, Samples)>);

impl Steps {
    pub fn time<T>(&mut self, step: &str, work: impl FnOnce() -> T) {
        let time = seconds(work);
        match self.0.iter_mut().find(|(name, _)| name == step) {
            Some((_, samples)) => samples.0.push(time),
            None => self.0.push((step.into(), Samples::one(time))),
        }
    }

    /// Commands of duly's, which may redirect to and from files in the daemon's folder.
    pub fn commands(&mut self, daemon: &Daemon, commands: &[&str]) {
        for words in commands {
            self.time(&format!("`{words}`"), || daemon.run(words));
        }
    }

    pub fn calls(&mut self, daemon: &Daemon, paths: &[&str]) {
        for path in paths {
            self.time(&format!("`GET {path}`"), || daemon.call("GET", path, ""));
        }
    }

    pub fn restart(&mut self, daemon: &mut Daemon) {
        self.time("restart", || (daemon.stop(), daemon.start()));
    }

    /// Into a new daemon, which runs none of it.
    pub fn export_and_import(&mut self, daemon: &Daemon) {
        self.commands(daemon, &["export > backup"]);
        let other = Daemon::new();
        other.run("drain");
        std::fs::rename(daemon.path("backup"), other.path("backup")).unwrap();
        self.commands(&other, &["import backup"]);
    }
}
