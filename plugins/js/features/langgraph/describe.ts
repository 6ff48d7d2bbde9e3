/** Writes a plan in the keys of a graph file, and names the functions that the host will call. */

import { encode } from "./codec";
import type { Key } from "./keys";
import { END, type RetryPolicy, START, type Values } from "./library";
import { type GraphPlan, type NodePlan, staticEdges } from "./plan";
import { isSameReducer } from "./reducers";

const DEFAULT_ATTEMPTS = 3;
/** The most that a description may ask for. */
const MAX_ATTEMPTS = 100;
const MAX_STEPS = 10_000;

/** The names of a graph's functions. LangGraph allows no `:` in a node's name. */
export class Functions {
  readonly nodes = new Map<string, NodePlan>();
  readonly routers = new Map<string, NodePlan>();
  readonly reducers = new Map<string, Key>();
  /** The reducers that are given a subgraph's final value and not its writes, each with that subgraph's path. */
  readonly givenFinalValue = new Map<string, string>();
  readonly #reducerNames = new Map<Key, string>();

  constructor(plan: GraphPlan) {
    this.#add(plan);
  }

  #add(plan: GraphPlan): void {
    for (const key of plan.keys.values()) {
      // The host knows that a subgraph has its parent's reducer by their having one name.
      const outer = plan.parent?.keys.get(key.name);
      const isShared = outer?.reducer === key.reducer && isSameReducer(outer.operator, key.operator);
      if (outer?.reducer === "custom" && !isShared) this.givenFinalValue.set(this.reducerName(outer), plan.path);
      if (key.reducer !== "custom" && key.reducer !== "last") continue;
      const name = isShared ? this.reducerName(outer) : `${plan.path}/${key.name}:reducer`;
      this.#reducerNames.set(key, name);
      if (!isShared) this.reducers.set(name, key);
    }
    for (const node of plan.nodes.values()) {
      this.routers.set(routerName(node), node);
      if (node.subgraph) this.#add(node.subgraph);
      else this.nodes.set(nodeName(node), node);
    }
  }

  reducerName(key: Key): string {
    return this.#reducerNames.get(key) as string;
  }
}

const nodeName = (node: NodePlan) => `${node.owner.path}/${node.name}`;
const routerName = (node: NodePlan) => `${nodeName(node)}:router`;

/** The graph's description. Its undefined entries are left out of the JSON. */
export function describeGraph(plan: GraphPlan, functions: Functions): Values {
  const { graph } = plan;
  const { recursionLimit, maxConcurrency } = graph.config ?? {};
  const keys = [...plan.keys.values()].map((key) => [key.name, describeKey(plan, key, functions)]);
  const nodes = [...plan.nodes.values()].map((node) => [node.name, describeNode(node, functions)]);
  return {
    description: graph.description,
    start: plan.nodes.has(START) ? [START] : staticEdges(graph, START),
    input: Object.keys(graph.builder._inputDefinition),
    output: Object.keys(graph.builder._outputDefinition),
    max_steps: recursionLimit && Math.min(recursionLimit, MAX_STEPS),
    max_concurrency: maxConcurrency,
    state: Object.fromEntries(keys),
    nodes: Object.fromEntries(nodes),
  };
}

function describeKey(plan: GraphPlan, key: Key, functions: Functions): Values {
  const isCustom = key.reducer === "custom" || key.reducer === "last";
  return {
    reducer: isCustom ? `#${functions.reducerName(key)}` : key.reducer,
    default: describeDefault(plan, key),
    scope: key.scope,
    // The adapter tells a repeat from resent history, since it knows which objects the node read.
    allow_repeats: key.reducer === "append" || key.reducer === "messages" ? true : undefined,
  };
}

function describeDefault(plan: GraphPlan, key: Key): unknown {
  const where = `the default of the key \`${key.name}\` in \`${plan.path}\``;
  let initial: unknown;
  const varies = sdk.drawsClockOrRandomness(() => {
    const { initialValueFactory } = key.channel;
    initial = initialValueFactory ? initialValueFactory() : key.schema?.["~standard"]?.validate(undefined).value;
  });
  if (initial === undefined) return undefined;
  if (varies) throw `${where} reads the clock or draws a random number; set the key in a node instead`;
  try {
    return encode(initial);
  } catch (error) {
    throw `${where} is not supported: ${(error as Error).message}`;
  }
}

function describeNode(node: NodePlan, functions: Functions): Values {
  const { name, owner, compiled, subgraph, retry } = node;
  const { builder } = owner.graph;
  const waits = [...builder.waitingEdges].filter(([, end]) => end === name).map(([starts]) => starts);
  return {
    ...(subgraph ? { graph: describeGraph(subgraph, functions) } : { run: `#${nodeName(node)}` }),
    router: node.branches.length > 0 ? `#${routerName(node)}` : undefined,
    join: false,
    next: node.next.length > 0 ? node.next : undefined,
    // Any node may return a `Command`.
    goto: [...drawnTargets(node), "*"],
    defer: builder.nodes[name]?.defer || undefined,
    wait_for: waits.length > 0 ? waits : undefined,
    pause: describePause(node),
    retry: retry && { attempts: attemptsOf(retry) },
    cache: compiled.cachePolicy && hasCache(owner) ? describeCache(compiled.cachePolicy.ttl) : undefined,
  };
}

export function attemptsOf({ maxAttempts = DEFAULT_ATTEMPTS }: RetryPolicy): number {
  return Math.min(Math.max(maxAttempts, 1), MAX_ATTEMPTS);
}

/** As in LangGraph's drawings, a conditional edge that lists no targets may lead to any other node. */
function drawnTargets({ name, owner, compiled, branches }: NodePlan): string[] {
  const others = [...owner.nodes.keys()].filter((other) => other !== name && other !== START);
  const targets = branches.flatMap(({ ends }) => (ends ? Object.values(ends) : others));
  return [...new Set([...targets, ...(compiled.ends ?? [])])].filter((target) => target !== END);
}

function describePause({ name, owner }: NodePlan): string | undefined {
  const isIn = (nodes: string[] | "*" | undefined) => name !== START && (nodes === "*" || nodes?.includes(name));
  const before = isIn(owner.graph.interruptBefore);
  const after = isIn(owner.graph.interruptAfter);
  if (before) return after ? "both" : "before";
  return after ? "after" : undefined;
}

/** LangGraph follows a cache policy only in a graph that was compiled with a cache. */
function hasCache(plan: GraphPlan | undefined): boolean {
  return plan !== undefined && (plan.graph.cache !== undefined || hasCache(plan.parent));
}

function describeCache(seconds: number | undefined): unknown {
  return seconds === undefined ? true : { ttl: `${Math.ceil(seconds * 1000)}ms` };
}
