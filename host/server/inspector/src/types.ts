// What the server's inspector endpoints answer with. Times are milliseconds since 1970 unless they say otherwise.

export type Values = Record<string, unknown>;
export type Status = "done" | "paused" | "failed" | "cancelled" | "running";

export interface Schema {
  type?: string;
  enum?: unknown[];
  description?: string;
}

export interface Key {
  name: string;
  reducer: string;
  schema: Schema | null;
  is_input: boolean;
}

export interface GraphNode {
  name: string;
  run: string;
  is_join: boolean;
  /** What the node may do, as a heading and its entries. */
  grants: [string, string[]][];
  inner: Graph | null;
}

/** With no `from` it leaves the start, and with no `to` it ends its branch. */
export interface Edge {
  from: string | null;
  to: string | null;
  label: string;
}

export interface Graph {
  name: string;
  keys: Key[];
  nodes: GraphNode[];
  edges: Edge[];
}

export interface Failure {
  kind: string;
  node: string | null;
  message: string;
}

export interface Interrupt {
  id: string;
  node: string;
  path: string[];
  value: unknown;
  /** Milliseconds since 1970. */
  deadline?: number;
}

export interface Summary {
  thread: string;
  graph: string;
  /** A `new` thread has no checkpoint yet. */
  status: Status | "new";
  updated: number;
  interrupts: Interrupt[];
  error: Failure | null;
}

export interface Threads {
  total: number;
  threads: Summary[];
}

export interface ThreadState {
  thread: string;
  status: Status;
  checkpoint: string;
  state: Values;
  next: string[];
  interrupts: Interrupt[];
  error: Failure | null;
}

export interface Trace {
  /** Microseconds since 1970. Every other time of a trace is in microseconds from this one. */
  at: number;
  took: number;
  reads?: [key: string, part: string][];
  waits?: [from: number, to: number][];
  calls?: { what: string; at: number; replayed: boolean }[];
  log?: string[];
  omitted?: number;
  cached?: boolean;
}

export interface Attempt {
  node: string;
  status: Status;
  plugin: string | null;
  delta: Values | null;
  usage: { input_tokens: number; output_tokens: number } | null;
  error: Failure | null;
  trace: Trace | null;
  /** Set for a child task. */
  call?: { caller: string; input: unknown; result: unknown };
}

export interface Step {
  checkpoint: string;
  parent: string | null;
  /** For a subgraph's step, the checkpoint from which the subgraph's task started. */
  outer: string | null;
  step: number;
  cause: "input" | "step" | "partial" | "update" | "fork";
  path: string[];
  time: number;
  writes: Attempt[];
  next: string[];
  waiting: string[];
  /** What the tasks after it did that no checkpoint holds. */
  attempts: Attempt[];
}

export interface Steps {
  head: string;
  steps: Step[];
  older: string | null;
}

export interface Explained {
  checkpoint: string | null;
  step: number;
  node: string;
  plugin: string | null;
  reducer: string;
  action: string;
  added: unknown[];
  replaced: { old: unknown; new: unknown }[];
  dropped: unknown[];
}

export interface Version {
  digest: string;
  uploaded: number | null;
  active: boolean;
  revoked: boolean;
}

export interface Replayed {
  thread: string;
  checkpoint: string;
  step: number;
  recorded: Values;
  delta: Values | null;
  error: Failure | null;
  differs: boolean;
}
