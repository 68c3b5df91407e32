//! Messages between the daemon and a runner.
//!
//! Each is four bytes of length, least significant first, and then MessagePack, with structs as arrays. A daemon talks
//! only to a runner of its own `VERSION`, and that runner talks to an older one until its tasks have ended. So a new
//! field goes at the end of its struct, with `#[serde(default)]`, and a release that changes any message raises `VERSION`.
//!
//! A connection's first message is a `Purpose`. The control connection then carries `Report`s and `Request`s.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::model::{
    AttemptId, Blob, Cpus, Digest, Duration, End, Env, Id, Incarnation, Leftovers, Load, Owner, ProcessLimits, Raw,
    Size, Throttle, Usage, WallTime,
};

pub const VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// Replaces any earlier control connection, unless that had a higher `epoch`: a former leader is turned away.
    Control { version: u32, epoch: u64 },
    /// The runner writes the log as `stream` frames, the last of which is `End`; with `follow`, once the attempt has
    /// ended. A log that does not exist is empty, and so is one that was not last `written` between these times.
    Log { attempt: AttemptId, follow: bool, written: Option<(WallTime, WallTime)> },
    /// Comes with one descriptor: the socket of the client attached to this task, on which the runner then speaks
    /// `stream` frames, whatever happens to the daemon. The runner closes this connection once it has it.
    Attach { task: Id, submitted: WallTime, setup: bool },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    /// Both streams, with a line of text where there is a gap.
    #[default]
    Merged,
    Stdout,
    Stderr,
    /// `stream` frames, the last of which is `End` if the attempt has ended.
    Frames,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Ignored if the runner has this attempt or its result.
    Start(Box<Launch>),
    /// SIGTERM now, and SIGKILL after its grace.
    Cancel(AttemptId),
    /// Slows the attempt whenever the CPUs are busy, until the next such request or the end of this connection.
    Throttle(AttemptId, Option<Throttle>),
    /// These results are committed.
    Forget(Vec<AttemptId>),
    /// Whether to send `Load` every second or so even while no attempt is running.
    WatchLoad(bool),
    RemoveLogs(Vec<AttemptId>),
    SweepLogs(Sweep),
    Notify(Box<Notification>),
    /// Answered by `Pong`. It names the tasks whose `Start`s came just before it, if any did.
    Ping(Vec<Id>),
    /// No attempt uses these blobs of `Launch::shared` any more.
    Unshare(Vec<Digest>),
    /// The socket of the daemon on the runner's node, which later commands find in `DULY_SOCKET`.
    DaemonSocket(Option<Raw>),
    /// The node's budget. When its attempts near it, the runner pauses those that state no memory and are growing.
    MemoryBudget(Size),
}

/// Which logs to remove, for a runner that may have missed a `RemoveLogs`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    /// The tasks that the store no longer has, as inclusive ranges in order.
    pub gone: Vec<(Id, Id)>,
    /// A log from before this is an earlier store's, whose tasks may yet be restored. It stays until it is `keep` old.
    pub store_created: WallTime,
    pub keep: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub attempt: AttemptId,
    pub owner: Owner,
    /// The program is found on the PATH of the task's environment.
    pub argv: Vec<Raw>,
    /// The owner's home if missing, and from there if relative.
    pub cwd: Option<Raw>,
    pub umask: Option<u32>,
    /// A minimal login environment if missing.
    pub base_env: Option<Env>,
    /// duly's variables, which go over `own_env`.
    pub env: Vec<(String, Raw)>,
    pub stdin: Option<Blob>,
    pub cpus: Cpus,
    /// Only memory that was stated.
    pub memory_limit: Option<Size>,
    pub cap: Option<Duration>,
    pub kill_grace: Duration,
    pub leftovers: Leftovers,
    pub log_limit: Size,
    /// It starts once its client is attached. If none comes soon, or it goes away, the attempt is cancelled.
    pub attached: bool,
    /// When its task was submitted, which tells its client from that of another store's task with the same id.
    pub submitted: WallTime,
    /// The task's `env`, laid over the base.
    #[serde(default)]
    pub own_env: Option<Env>,
    /// The digests of `base_env`, `own_env` and `stdin`, where those are large. Such a blob is left out if an earlier
    /// launch on this connection had it, and no `Unshare` has named it since.
    #[serde(default)]
    pub shared: [Option<Digest>; 3],
    #[serde(default)]
    pub limits: ProcessLimits,
    /// Whether the runner may pause it when memory is running out.
    #[serde(default)]
    pub pausable: bool,
}

impl Launch {
    /// In the order of `shared`.
    pub fn take_blobs(&mut self) -> [Option<Blob>; 3] {
        [self.base_env.take().map(|env| env.0), self.own_env.take().map(|env| env.0), self.stdin.take()]
    }

    pub fn put_blobs(&mut self, [base_env, own_env, stdin]: [Option<Blob>; 3]) {
        (self.base_env, self.own_env, self.stdin) = (base_env.map(Env), own_env.map(Env), stdin);
    }
}

/// A notify command: run in /bin/sh, in the user's home, with a minimal login environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub number: u64,
    pub user: Owner,
    pub command: String,
    pub env: Vec<(String, Raw)>,
    pub stdin: Raw,
    pub time_limit: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// Always first.
    Hello(Box<Hello>),
    Finished(Box<Finished>),
    Load(Load),
    /// The client attached to this task went away.
    Detached(Id),
    /// The error says how the command failed, with the end of its output.
    Notified {
        number: u64,
        result: Result<(), String>,
    },
    /// With the tasks of the `Ping`. The runner sends it before it starts them.
    Pong(Vec<Id>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub incarnation: Incarnation,
    /// Earlier incarnations that exited cleanly: an attempt meant for one, and not in `finished`, never started.
    pub clean: Vec<Incarnation>,
    pub running: Vec<AttemptId>,
    /// Results that no daemon has committed, its predecessors' included.
    pub finished: Vec<Finished>,
    /// The CPUs and memory that its tasks may use together.
    pub allowed: Usage,
    /// How many attempts at once its descriptors allow.
    pub slots: u32,
    /// Whether attempts get cgroups, or else process groups.
    pub cgroups: bool,
    pub pid: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub attempt: AttemptId,
    pub started_at: WallTime,
    pub end: End,
}

/// Appends a message to `buffer`.
pub fn encode(message: &impl Serialize, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; 4]);
    rmp_serde::encode::write(buffer, message).expect("messages serialise");
    let length = (buffer.len() - start - 4) as u32;
    buffer[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// The first message in `buffer` and the number of bytes that it took, once all of it is there.
pub fn decode<T: DeserializeOwned>(buffer: &[u8]) -> Result<Option<(T, usize)>, rmp_serde::decode::Error> {
    let Some((length, rest)) = buffer.split_first_chunk() else { return Ok(None) };
    let Some(message) = rest.get(..u32::from_le_bytes(*length) as usize) else { return Ok(None) };
    Ok(Some((rmp_serde::from_slice(message)?, 4 + message.len())))
}
