// What the page reads of the API, whose source is src/protocol/api.rs. Times are RFC 3339 text.

export type State =
  "waiting" | "queued" | "held" | "running" | "paused" | "blocked" | "succeeded" | "failed" | "cancelled";
export type Queue = "urgent" | "deferrable" | "periodic";
export type Counts = Record<State, number>;
export type Raw = string | { base64: string };
export type Command = Raw | Raw[];
export type Cpus = number | "all";
/** A name in the same job, or the id of something submitted earlier. */
export type Reference = string | number;

export interface TaskSpec {
  name?: string;
  command?: Command;
  within?: string;
  cpus?: Cpus;
  after?: Reference[];
  after_any?: Reference[];
  [field: string]: unknown;
}

export interface JobSpec {
  name?: string;
  defaults?: TaskSpec;
  tasks: TaskSpec[];
  [field: string]: unknown;
}

export type Cause =
  | { cause: "at" | "backoff"; until: string }
  | { cause: "dependencies"; tasks: number[]; count: number }
  | { cause: "blocked"; tasks: number[] }
  | { cause: "dependency_removed" | "held" | "disk_full" | "drained" | "no_runner" | "measuring" | "starting" }
  | { cause: "runner_silent"; node: string; started: boolean }
  | { cause: "unfit"; detail: string }
  | { cause: "peak_hours"; until: string | null }
  | { cause: "peak_load"; resource: string; used: number; threshold: number }
  | { cause: "cpus"; needed: Cpus; free: Cpus; holders: number[] }
  | { cause: "memory"; needed: string; free: string; holders: number[] }
  | { cause: "resource"; name: string; needed: number; free: number; holders: number[] }
  | { cause: "lock"; name: string; holder: number }
  | { cause: "slots"; limit: number }
  | { cause: "share"; held: number; share: number }
  | { cause: "tier_limit"; max_cpus: Cpus }
  | { cause: "reserved" | "behind"; task: number }
  | { cause: "headroom" | "crowded" | "lending" }
  | { cause: "outside"; cpus: Cpus }
  | { cause: "paused"; by: number[]; outside: boolean }
  | { cause: "slowed"; speed: number; by: number[]; outside: boolean };

export type Reason = Cause & { expected_start: string | null; promotes_at: string | null };

export interface Attempt {
  number: number;
  node: string;
  cpus: Cpus;
  started_at: string;
  finished_at: string | null;
  outcome:
    | "success"
    | "exit"
    | "signal"
    | "cap"
    | "memory"
    | "spawn"
    | "lost"
    | "cancelled"
    | "leftovers"
    | "preempted"
    | null;
  exit_code: number | null;
  signal: number | null;
  cpu_seconds: number | null;
  peak_memory_bytes: number | null;
  run_seconds: number | null;
  before_edit: { command: Command } | null;
  message: string | null;
}

export interface Task {
  id: number;
  job: number | null;
  name: string | null;
  owner: string;
  state: State;
  queue: Queue;
  command: Command | null;
  late: boolean;
  submitted_at: string;
  start_by: string | null;
  attempts: Attempt[];
  reason: Reason | null;
  spec: TaskSpec;
}

export interface TaskPage {
  tasks: Task[];
  next: string | null;
  counts: Counts;
}

export interface Job {
  id: number;
  name: string | null;
  owner: string;
  periodic: boolean;
  state: State;
  submitted_at: string;
  finished_at: string | null;
  tasks: Counts;
}

export interface JobPage {
  jobs: Job[];
  next: string | null;
}

export interface Plan {
  waves: string[][];
  critical_path: string[];
  makespan_seconds: number;
  tasks: {
    name: string;
    after: number[];
    after_any: number[];
    critical: boolean;
    start_seconds: number;
    estimate_seconds: number;
    guessed: boolean;
  }[];
}

export interface JobPlan extends Plan {
  ids: number[];
  states: State[];
}

export interface Budgets {
  cpus_budget: number;
  cpus_reserved: number;
  memory_budget_bytes: number;
  memory_reserved_bytes: number;
}

export interface Machine extends Budgets {
  name: string;
  connected: boolean;
  drained: boolean;
  cgroups: boolean;
  running: number;
  peak: Cause | null;
  slowed: number;
  cpus_yielded: number;
  resources: Record<string, { budget: number; reserved: number }>;
}

export interface Status extends Budgets {
  version: string;
  user: string;
  peak: boolean;
  drained: boolean;
  backlog_seconds: number;
  overloaded: boolean;
  disk_low: boolean;
  tasks: Counts;
  queues: Record<Queue, Counts>;
  attention: Record<"failed" | "blocked" | "held" | "late", number>;
  nodes: Machine[];
}

export interface Forecast {
  tasks: { task: Task; start: string; end: string }[];
  peak_hours: [string, string][];
}

export interface Schedule {
  name: string;
  owner: string;
  schedule: string;
  timezone: string | null;
  paused: boolean;
  pending: boolean;
  next: string | null;
  runs: Job[];
  command: Command | null;
  tasks: number;
}

export interface Event {
  number: number;
  at: string;
  owner: string;
  topic: string;
  task: number | null;
  job: number | null;
  schedule: string | null;
  summary: string;
}
