//! Tasks and jobs as people write them, in flags, TOML or JSON.

use std::{borrow::Cow, collections::BTreeMap, fmt, marker::PhantomData, sync::Arc};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{
        IntoDeserializer, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

use crate::model::{At, Blob, Cpus, Digest, Duration, Env, Id, Node, ProcessLimits, Raw, Size, printable};

/// Declares the fields once, for both the type and its overlay.
macro_rules! task_spec {
    ($($(#[$attribute:meta])* $field:ident: $type:ty,)*) => {
        /// A command with its needs and limits.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, default, expecting = "a task: a table of fields such as command")]
        pub struct TaskSpec {
            $($(#[$attribute])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }

        impl TaskSpec {
            /// These fields, with those of `base` where they are missing. Variables in `env` add up.
            pub fn over(mut self, base: &Self) -> Self {
                if let (Some(env), Some(base)) = (&mut self.env, &base.env) {
                    *env = env.over(base);
                }
                Self { $($field: self.$field.or_else(|| base.$field.to_owned()),)* }
            }
        }
    };
}

task_spec! {
    /// A label, and the handle for `after` inside a job.
    name: String,
    /// A list runs exactly as given, with no shell. A string runs in /bin/sh.
    command: Command,
    /// The delay tolerance: how much later than on an empty machine the task may run.
    within: Duration,
    /// Not before this time.
    at: At,
    /// Higher goes first among one owner's tasks. Default: 0.
    priority: i32,
    /// CPUs to reserve. Default: learned from earlier runs, at first 1.
    cpus: Cpus,
    /// Memory to reserve; the task is killed above it. Default: learned, and not enforced.
    memory: Size,
    /// Named resources from the configuration.
    needs: BTreeMap<String, u32>,
    /// One of an owner's tasks at a time holds each name.
    #[serde(deserialize_with = "one_or_many")]
    locks: Vec<String>,
    /// The longest that one attempt may run.
    cap: Duration,
    /// The time between SIGTERM and SIGKILL. Default: 10s.
    kill_grace: Duration,
    /// Expected run time, as a hint. Default: learned from earlier runs.
    estimate: Duration,
    /// Further attempts after a failure. Default: 0.
    retries: u32,
    /// The pause before the first retry; it doubles each time, up to an hour. Default: 10s.
    backoff: Duration,
    /// Ids, or names in the same job, that must succeed first.
    #[serde(deserialize_with = "one_or_many")]
    after: Vec<Reference>,
    /// Like `after`, but any end will do: for clean-ups.
    #[serde(deserialize_with = "one_or_many")]
    after_any: Vec<Reference>,
    /// Idempotency key: the same submission returns the same id and adds nothing.
    key: String,
    /// False: it is never slowed for another task. True: it may go down to a trickle. By default a task keeps half its
    /// speed if it has no `within`, has `needs` or `locks`, or comes from a schedule, and otherwise a trickle.
    pausable: bool,
    /// Whether it may be stopped and queued again when a due task needs its memory or resources. Default: false.
    restartable: bool,
    /// What happens to processes that outlive the first. Default: end.
    leftovers: Leftovers,
    /// Text for its standard input.
    stdin: Blob,
    /// A shell command, run as the owner, when the task needs attention.
    notify: String,
    /// In a cluster: the node that runs `notify`, unless it is away. Default: the one where `notify` was given.
    notify_node: Node,
    /// The folder that it runs in. Default: the submitter's or, over HTTP, the owner's home.
    cwd: Raw,
    /// Variables laid over the base environment.
    env: Env,
    /// The base environment. Default: the submitter's or, over HTTP, a minimal login environment.
    base_env: Env,
    /// The file mode mask, as a number. Default: the submitter's or, over HTTP, 0o022.
    umask: u32,
    /// Niceness, I/O priority, CPU affinity and resource limits. Default: the submitter's or, over HTTP, the runner's.
    process_limits: Arc<ProcessLimits>,
    /// In a cluster: the node that must run it.
    node: Node,
    /// In a cluster: labels that its node must have.
    #[serde(deserialize_with = "one_or_many")]
    labels: Vec<String>,
    /// In a cluster: count the attempt as lost once its node has been silent this long.
    lost_after: Duration,
    /// It starts only with a client attached to its input and output, as `duly run` is.
    attached: bool,
}

/// Tasks submitted together, with dependencies among them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a job: a table with a list of tasks")]
pub struct JobSpec {
    /// A label and, with `schedule`, the name of the schedule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Idempotency key: the same submission returns the same id and adds nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Cron times. With it, submitting creates or replaces the schedule of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
    /// The schedule's time zone. Default: the machine's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// What a firing does while the last run is unfinished. Default: wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overlap: Option<Overlap>,
    /// Whether one run makes up for firings missed while the machine was off or asleep. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub catch_up: Option<bool>,
    /// Fields for every task that does not set them.
    #[serde(skip_serializing_if = "is_default")]
    pub defaults: TaskSpec,
    pub tasks: Vec<TaskSpec>,
}

impl JobSpec {
    /// The same for a job as it was sent, and after a cluster has noted which node it came from.
    pub fn digest(&self) -> Digest {
        let mut sent = std::borrow::Cow::Borrowed(self);
        if self.defaults.notify_node.is_some() {
            sent.to_mut().defaults.notify_node = None;
        }
        Digest::of_bytes(&serde_json::to_vec(&sent).expect("specs serialise"))
    }
}

fn is_default(spec: &TaskSpec) -> bool {
    *spec == TaskSpec::default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    /// One firing waits for the run to finish, and further ones merge into it.
    #[default]
    Wait,
    /// The firing is dropped.
    Skip,
    /// Runs overlap.
    Allow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Leftovers {
    /// They are ended, and reported.
    #[default]
    End,
    /// They are let be.
    Keep,
}

/// A dependency as written: an id, or a name in the same job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Reference {
    Id(Id),
    Name(String),
}

/// serde's own untagged enum would first copy whatever stands there, however large.
impl<'de> Deserialize<'de> for Reference {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ReferenceVisitor)
    }
}

struct ReferenceVisitor;

impl Visitor<'_> for ReferenceVisitor {
    type Value = Reference;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an id, or the name of a task in the job")
    }

    fn visit_str<E>(self, name: &str) -> Result<Reference, E> {
        Ok(Reference::Name(name.into()))
    }

    fn visit_u64<E>(self, id: u64) -> Result<Reference, E> {
        Ok(Reference::Id(Id(id)))
    }

    fn visit_i64<E: serde::de::Error>(self, id: i64) -> Result<Reference, E> {
        self.visit_u64(id.try_into().map_err(|_| E::invalid_value(serde::de::Unexpected::Signed(id), &Self))?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(untagged)]
pub enum Command {
    Shell(Raw),
    Exact(Vec<Raw>),
}

impl Command {
    /// The arguments of `execve`, program first.
    pub fn argv(&self) -> Cow<'_, [Raw]> {
        match self {
            Self::Shell(script) => vec!["/bin/sh".into(), "-c".into(), script.clone()].into(),
            Self::Exact(words) => words.into(),
        }
    }

    /// The script, or the program and its arguments.
    pub fn words(&self) -> &[Raw] {
        match self {
            Self::Shell(script) => std::slice::from_ref(script),
            Self::Exact(words) => words,
        }
    }
}

/// As one would type it, and safe for a terminal.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let quote = |word: &Raw| {
            let word = word.lossy();
            let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c));
            if plain { word.into_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
        };
        f.write_str(&printable(&match self {
            Self::Shell(script) => script.lossy().into_owned(),
            Self::Exact(words) => words.iter().map(quote).collect::<Vec<_>>().join(" "),
        }))
    }
}

/// How a command is stored, where a list cannot be told from a string by looking.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Command")]
enum Tagged {
    Shell(Raw),
    Exact(Vec<Raw>),
}

impl Serialize for Command {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            _ if !serializer.is_human_readable() => Tagged::serialize(self, serializer),
            Self::Shell(script) => script.serialize(serializer),
            Self::Exact(words) => words.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Tagged::deserialize(deserializer);
        }
        Ok(match deserializer.deserialize_any(OneOrManyVisitor(PhantomData))? {
            OneOrMany::One(script) => Self::Shell(script),
            OneOrMany::Many(words) => Self::Exact(words),
        })
    }
}

enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

/// Unlike an untagged enum, this keeps the error of the element that is at fault.
struct OneOrManyVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrManyVisitor<T> {
    type Value = OneOrMany<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string or a list")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Self::Value, E> {
        T::deserialize(text.into_deserializer()).map(OneOrMany::One)
    }

    fn visit_u64<E: serde::de::Error>(self, number: u64) -> Result<Self::Value, E> {
        T::deserialize(number.into_deserializer()).map(OneOrMany::One)
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<Self::Value, E> {
        T::deserialize(number.into_deserializer()).map(OneOrMany::One)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(OneOrMany::One)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::deserialize(SeqAccessDeserializer::new(items))?;
        items.shrink_to_fit();
        Ok(OneOrMany::Many(items))
    }
}

fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Some(match deserializer.deserialize_any(OneOrManyVisitor(PhantomData))? {
        OneOrMany::One(item) => vec![item],
        OneOrMany::Many(items) => items,
    }))
}
