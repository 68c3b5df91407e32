//! Every number that the planner goes by, with its reason.

use crate::model::Duration;

// Ranking

/// A task with no tolerance ranks as if it had this much slack: ahead of work for tonight, behind work for this hour.
pub const NO_DEADLINE_SLACK: Duration = Duration::seconds(4 * 3_600);
/// A running task keeps its CPUs unless another's claim is this many times stronger, so that tasks seldom swap.
pub const INERTIA: u64 = 4;
/// A late task that went first would make others late. So it gets a new tolerance, this many times its first, with which
/// an urgent task still takes CPUs from tasks that have no tolerance...
pub const SETBACK_FACTOR: f64 = 12.0;
/// ...but no more than this, which bounds its lateness.
pub const LONGEST_SETBACK: Duration = Duration::DAY;
/// A task that has outwaited its rank is starved once tasks that were queued after it have run for this long.
pub const STARVED_AFTER: Duration = Duration::HOUR;

// Time

/// Starting takes a moment even on an empty machine, which must not make `--within 0s` late.
pub const GRACE: Duration = Duration(50_000);
/// A task is due with at least this much slack left, even if `urgent_within` is zero.
pub const SHORTEST_LEAD: Duration = Duration::SECOND;
/// A task that will not get all its CPUs is due in time to run slowly for this many times its estimate.
pub const SLOWDOWN_MARGIN: f64 = 2.0;
/// A slowed task's delay is stored each time that it has used this part of its tolerance, so a restart forgets no more.
pub const DELAY_STORED_EVERY: f64 = 1.0 / 16.0;
/// What a task is taken to run for when nothing is known.
pub const UNKNOWN_RUN_TIME: Duration = Duration::MINUTE;
/// A backlog that has lasted this long, and will last as long again, is overload rather than a burst.
pub const OVERLOAD: Duration = Duration::seconds(15 * 60);

// Budgets

/// The speed of a task that has given up all its CPUs. A smaller grant is no better than none.
pub const TRICKLE: f64 = 0.05;
/// Slowed tasks keep their memory, so a start that slows others leaves this part of the budget for urgent tasks...
pub const URGENT_HEADROOM: f64 = 1.0 / 8.0;
/// ...if an urgent task has asked for memory within this time.
pub const URGENT_HISTORY: Duration = Duration::seconds(7 * 86_400);
/// The part of a resource that is taken to get through queued work: tasks never pack perfectly, and estimates err.
pub const EFFICIENCY: f64 = 0.7;
/// Memory is asked for in larger pieces, which leave more of it unused.
pub const MEMORY_EFFICIENCY: f64 = 0.5;
/// The work ahead promotes only enough tasks to fill a resource this many times: their runs may show the rest to be short.
pub const PROMOTED_FILLS: f64 = 2.0;

// Bounds on the work of one pass

/// How many tasks a pass starts, promotes or checks against changed budgets.
pub const MOST_PER_PASS: usize = 256;
/// The K of top-K: how many tasks admission refuses in order before it looks by size, and how many it then refuses.
pub const TOP_K: usize = 16;
/// How many reservations admission makes.
pub const MOST_RESERVATIONS: usize = 4;
/// How many nodes are searched for CPUs to take, and how many stand for all in sums of running work.
pub const NODE_SAMPLE: usize = 8;
/// How many queued tasks a forecast follows one by one, and from how many groups.
pub const FORECAST_TASKS: usize = 128;
pub const FORECAST_GROUPS: usize = 32;
/// How often due tasks are checked for being at risk, which takes a forecast.
pub const RISK_INTERVAL: Duration = Duration::SECOND;
