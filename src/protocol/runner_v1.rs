//! Version 1 of the runner's protocol and of its `results` file, for taking over from such a runner.
//!
//! Version 1 is postcard, which names neither fields nor variants, so these types never change. Each has the shape of
//! the live type of the same name, which has only gained fields since.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The task and the number.
type AttemptId = (u64, u32);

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

/// Reads a `results` file: the incarnations that exited cleanly, and the results that no daemon has committed.
pub fn decode_results<Live: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<Live> {
    convert::<(Vec<u64>, Vec<Finished>), _>(bytes)
}

fn convert<Frozen: Serialize + DeserializeOwned, Live: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<Live> {
    Ok(rmp_serde::from_slice(&rmp_serde::to_vec(&postcard::from_bytes::<Frozen>(bytes)?)?)?)
}
