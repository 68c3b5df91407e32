//! Version 1 of the runner's protocol and of its `results` file, for taking over from such a runner.
//!
//! Version 1 is postcard, which names neither fields nor variants, so these types never change. Each has the shape of
//! the live type of the same name, which has only gained fields since, and MessagePack converts between the two.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    Control {
        version: u32,
        epoch: u64,
    },
    /// Never sent.
    Log,
    Attach {
        task: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Never sent.
    Start,
    Cancel(AttemptId),
    Pause(AttemptId),
    Resume(AttemptId),
    Forget(Vec<AttemptId>),
}

#[derive(Serialize, Deserialize)]
enum Report {
    Hello(Hello),
    Finished(Finished),
    Load(Load),
    Detached(u64),
}

#[derive(Serialize, Deserialize)]
pub struct AttemptId {
    task: u64,
    number: u32,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    version: u32,
    incarnation: u64,
    clean: Vec<u64>,
    running: Vec<AttemptId>,
    finished: Vec<Finished>,
    allowed: Usage,
    slots: u32,
    cgroups: bool,
    pid: u32,
}

#[derive(Serialize, Deserialize)]
struct Load {
    total: Usage,
    used: Usage,
    attempts: Vec<(AttemptId, Usage)>,
}

#[derive(Serialize, Deserialize)]
struct Usage {
    cpus: u32,
    memory: u64,
}

#[derive(Serialize, Deserialize)]
struct Finished {
    attempt: AttemptId,
    started_at: i64,
    end: End,
}

#[derive(Serialize, Deserialize)]
struct End {
    finished_at: i64,
    outcome: Outcome,
    exit_code: Option<i32>,
    signal: Option<i32>,
    ran: u64,
    cpu: u64,
    peak_memory: u64,
    leftovers: u32,
    output: u64,
    dropped: u64,
    message: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Success,
    Exit,
    Signal,
    Cap,
    Memory,
    Spawn,
    Lost,
    Cancelled,
}

/// Encodes a live message as `Frozen`, without the fields that it has gained.
pub fn encode<Frozen: Serialize + DeserializeOwned>(live: &impl Serialize) -> anyhow::Result<Vec<u8>> {
    Ok(postcard::to_stdvec(&rmp_serde::from_slice::<Frozen>(&rmp_serde::to_vec_named(live)?)?)?)
}

pub fn decode_report(bytes: &[u8]) -> anyhow::Result<super::runner::Report> {
    convert::<Report, _>(bytes)
}

/// Reads a `results` file: the incarnations that exited cleanly, and the results that no daemon has committed.
pub fn decode_results<Live: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<Live> {
    convert::<(Vec<u64>, Vec<Finished>), _>(bytes)
}

fn convert<Frozen: Serialize + DeserializeOwned, Live: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<Live> {
    Ok(rmp_serde::from_slice(&rmp_serde::to_vec(&postcard::from_bytes::<Frozen>(bytes)?)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A field that a live type gains needs `#[serde(default)]`.
    #[test]
    fn every_report_converts_to_the_live_type() {
        let (attempt, usage) = (|| AttemptId { task: 1, number: 1 }, || Usage { cpus: 1, memory: 1 });
        let finished = || Finished {
            attempt: attempt(),
            started_at: 1,
            end: End {
                finished_at: 2,
                outcome: Outcome::Exit,
                exit_code: Some(1),
                signal: None,
                ran: 1,
                cpu: 1,
                peak_memory: 1,
                leftovers: 0,
                output: 0,
                dropped: 0,
                message: None,
            },
        };
        let hello = Hello {
            version: 1,
            incarnation: 2,
            clean: vec![1],
            running: vec![attempt()],
            finished: vec![finished()],
            allowed: usage(),
            slots: 1,
            cgroups: false,
            pid: 1,
        };
        let load = Load { total: usage(), used: usage(), attempts: vec![(attempt(), usage())] };
        for report in [Report::Hello(hello), Report::Finished(finished()), Report::Load(load), Report::Detached(1)] {
            decode_report(&postcard::to_stdvec(&report).unwrap()).unwrap();
        }
    }
}
