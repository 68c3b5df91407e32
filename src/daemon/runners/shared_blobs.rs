//! The large inputs and environments that one runner has been sent, and which of its attempts use them.

use std::collections::HashMap;

use crate::{
    model::{AttemptId, Digest},
    protocol::runner::Launch,
};

/// A smaller blob is simply sent with each launch.
const LARGE: usize = 16 << 10;

#[derive(Default)]
pub struct SharedBlobs {
    /// How many attempts use each.
    users: HashMap<Digest, usize>,
    attempts: HashMap<AttemptId, [Option<Digest>; 3]>,
}

impl SharedBlobs {
    pub fn contains(&self, digest: &Digest) -> bool {
        self.users.contains_key(digest)
    }

    /// Names the launch's large blobs by their digests, and takes out those that the runner has already.
    pub fn share(&mut self, launch: &mut Launch) {
        let blobs = launch.take_blobs();
        launch.shared =
            blobs.each_ref().map(|blob| blob.as_ref().filter(|it| it.bytes().len() >= LARGE).map(|it| it.digest()));
        launch.put_blobs(
            blobs.map(|blob| blob.filter(|blob| blob.bytes().len() < LARGE || !self.contains(&blob.digest()))),
        );
        if launch.shared != [None; 3] && self.attempts.insert(launch.attempt, launch.shared).is_none() {
            launch.shared.iter().flatten().for_each(|digest| *self.users.entry(*digest).or_default() += 1);
        }
    }

    /// Returns the blobs that no attempt uses once these have ended.
    pub fn release(&mut self, ended: impl Iterator<Item = AttemptId>) -> Vec<Digest> {
        let mut unused = Vec::new();
        for digest in ended.filter_map(|attempt| self.attempts.remove(&attempt)).flatten().flatten() {
            let users = self.users.get_mut(&digest).expect("an attempt's blobs are counted");
            *users -= 1;
            if *users == 0 {
                self.users.remove(&digest);
                unused.push(digest);
            }
        }
        unused
    }
}
