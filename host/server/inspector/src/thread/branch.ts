// What one branch of a page of checkpoints says: its tasks, and how far its latest run has come.

import { nodePath } from "../format";
import type { Attempt, Edge, Graph, Status, Step, Steps } from "../types";

export interface Task extends Attempt {
  id: string;
  /** With the subgraph nodes that lead to it. */
  name: string;
  /** The same, with the caller of a child task. */
  label: string;
  step: number;
  /** The checkpoint that it read, and the one that holds its delta. */
  from: string | null;
  to: string | null;
  start: number;
  /** Missing while it runs. */
  end?: number;
}

export interface Branch {
  steps: Step[];
  tasks: Task[];
}

export interface Progress {
  nodes: Map<string, Status>;
  edges: Set<string>;
}

export const edgeId = (path: string[], { from, to }: Edge) => JSON.stringify([path, from, to]);

/** The checkpoints that lead to `end`, with the steps of their subgraphs. `status` is the thread's, if `end` is its head. */
export function branchOf({ steps: page }: Steps, end: string, status?: Status): Branch {
  const byLabel = new Map(page.map((step) => [step.checkpoint, step]));
  const parentOf = (step: Step) => byLabel.get(step.parent ?? step.outer ?? "");
  // Each checkpoint of the line, and whether the tasks after it are the line's too.
  const line = new Map<Step, boolean>();
  let isFollowed = status !== undefined;
  for (let step = byLabel.get(end); step; step = parentOf(step)) {
    line.set(step, isFollowed);
    isFollowed = step.cause !== "fork" && step.parent !== null;
  }
  const isInside = (step: Step): boolean => {
    const outer = byLabel.get(step.outer ?? "");
    return outer !== undefined && (line.get(outer) ?? isInside(outer));
  };
  const steps = page.filter((step) => line.has(step) || isInside(step));
  const parents = new Set(steps.map((step) => step.parent));
  const isOpen = (step: Step | undefined): boolean =>
    step !== undefined &&
    !parents.has(step.checkpoint) &&
    (step.path.length === 0 || isOpen(byLabel.get(step.outer ?? "")));

  const tasks = steps.flatMap((step) => {
    const closed = step.cause === "step" || step.cause === "partial" ? step.writes : [];
    const attempts = line.get(step) === false ? [] : step.attempts;
    const running = status === "running" && isOpen(step) ? unfinished(step) : [];
    const after = { step: step.step + 1, from: step.checkpoint, to: null };
    return [
      ...closed.map((write, place) =>
        task(step, write, `w${place}`, { step: step.step, from: step.parent, to: step.checkpoint }),
      ),
      ...attempts.map((attempt, place) => task(step, attempt, `a${place}`, after)),
      ...running.map((attempt, place) => task(step, attempt, `r${place}`, after)),
    ];
  });
  return { steps, tasks: tasks.sort((one, other) => one.start - other.start) };
}

function task(step: Step, attempt: Attempt, suffix: string, place: Pick<Task, "step" | "from" | "to">): Task {
  const { trace, status } = attempt;
  const start = trace ? trace.at / 1000 : status === "running" ? lastActivity(step) : step.time;
  const end = status === "running" ? undefined : start + (trace?.took ?? 0) / 1000;
  return {
    ...attempt,
    ...place,
    id: `${step.checkpoint}.${suffix}`,
    name: nodePath(step.path, attempt.node),
    label: nodePath(attempt.call ? [...step.path, attempt.call.caller] : step.path, attempt.node),
    start,
    end,
  };
}

function lastActivity({ time, attempts }: Step): number {
  const stopped = attempts.flatMap(({ status, trace }) => (status !== "done" && trace ? [trace.at + trace.took] : []));
  return stopped.reduce((latest, end) => Math.max(latest, end / 1000), time);
}

function unfinished({ next }: Step): Attempt[] {
  const blank = { plugin: null, delta: null, usage: null, error: null, trace: null };
  return next.map((node) => ({ ...blank, node, status: "running" }));
}

export function progressOf(graph: Graph, { steps, tasks }: Branch): Progress {
  const began = steps.findLast((step) => step.cause === "input" && step.path.length === 0)?.time ?? 0;
  const nodes = new Map<string, Status>();
  for (const { name, status, start } of tasks) {
    if (start >= began && nodes.get(name) !== "running") nodes.set(name, status);
  }
  const edges = new Set<string>();
  for (const { path, cause, writes, next, waiting } of steps.filter((step) => step.time >= began)) {
    const within = path.reduce<Graph | null | undefined>(
      (outer, name) => outer?.nodes.find((node) => node.name === name)?.inner,
      graph,
    );
    const reached = new Set<string | null>([...next, ...waiting]);
    for (const from of cause === "input" ? [null] : new Set(writes.map((write) => write.node))) {
      const leaving = within?.edges.filter((edge) => edge.from === from) ?? [];
      const onward = leaving.filter((edge) => reached.has(edge.to));
      for (const edge of onward.length > 0 ? onward : leaving.filter((edge) => edge.to === null))
        edges.add(edgeId(path, edge));
    }
  }
  return { nodes, edges };
}
