/** Reads a compiled graph into the form from which it is described and its tasks are run. */

import { createConfig } from "./config";
import { type Key, readKey } from "./keys";
import {
  type Branch,
  type Callable,
  type CompiledNode,
  type Config,
  END,
  type Graph,
  isGraph,
  isObject,
  isRunnable,
  type RetryPolicy,
  type Runnable,
  START,
} from "./library";
import { replaceStore } from "./store";

export interface GraphPlan {
  graph: Graph;
  /** The export's name, and then those of the nodes that it is within, joined by `/`. */
  path: string;
  parent?: GraphPlan;
  /** From `withConfig`, on this graph and those around it. */
  config: Config;
  keys: Map<string, Key>;
  /** Conditional edges from the start are a node, `__start__`. */
  nodes: Map<string, NodePlan>;
}

export interface NodePlan {
  name: string;
  owner: GraphPlan;
  compiled: CompiledNode;
  /** The keys of the state that it is given. */
  reads: Map<string, Key>;
  call?: Callable;
  subgraph?: GraphPlan;
  errorHandler?: Callable;
  retry?: RetryPolicy;
  /** Checks and converts writes by the state's schema, if that has any rules. */
  validate?(writes: object): unknown;
  next: string[];
  branches: { call: Callable; ends?: Record<string, string> }[];
  /** The config of its task. An instance runs only one task, so this can be made ahead. */
  config: Config;
}

/** Throws a string that names what is not supported. */
export function planGraph(graph: Graph, path: string, parent?: GraphPlan): GraphPlan {
  const config = mergeConfigs(parent?.config, graph.config);
  const plan: GraphPlan = { graph, path, parent, config, keys: new Map(), nodes: new Map() };
  try {
    checkGraph(graph, parent !== undefined);
    for (const name of Object.keys(graph.builder.channels)) {
      plan.keys.set(name, readKey(graph.builder, name, parent?.keys.get(name)));
    }
  } catch (problem) {
    throw typeof problem === "string" ? `the graph \`${path}\` cannot be run: ${problem}` : problem;
  }
  if (graph.store) replaceStore(graph.store);
  for (const [name, compiled] of Object.entries(graph.nodes)) {
    const isUsed = name === START ? graph.builder.branches[START] !== undefined : !compiled.isErrorHandler;
    if (isUsed) plan.nodes.set(name, planNode(plan, name, compiled));
  }
  return plan;
}

function mergeConfigs(outer: Config = {}, inner: Config = {}): Config {
  return {
    ...outer,
    ...inner,
    callbacks: [outer.callbacks, inner.callbacks].flatMap(handlersOf),
    configurable: { ...outer.configurable, ...inner.configurable },
    metadata: { ...outer.metadata, ...inner.metadata },
    tags: [...(outer.tags ?? []), ...(inner.tags ?? [])],
  };
}

function handlersOf(callbacks: unknown): unknown[] {
  return Array.isArray(callbacks) ? callbacks : ((callbacks as { handlers?: unknown[] })?.handlers ?? []);
}

function checkGraph(graph: Graph, isSubgraph: boolean): void {
  if (graph.builder === undefined) throw "it uses the functional API (`entrypoint`), which is not supported";
  if (graph.builder.channels === undefined) throw "it is a `Graph`; only a `StateGraph` is supported";
  if (graph.store?.indexConfig ?? graph.store?._indexConfig) {
    throw "its store has an `index` for semantic search, which is not supported; set `[memory.index]` in the graph file instead";
  }
  if (graph.stepTimeout !== undefined) throw "`stepTimeout` is not supported; set `limits.timeout` in the graph file";
  if (isSubgraph && graph.checkpointer === true) {
    throw "`checkpointer: true`, by which a subgraph keeps its state between calls, is not supported";
  }
  const added = Object.keys(graph.builder.nodes).find((name) => !(name in graph.nodes));
  if (added !== undefined) throw `the node \`${added}\` was added to its builder after it was compiled`;
}

function planNode(owner: GraphPlan, name: string, compiled: CompiledNode): NodePlan {
  const { graph, keys } = owner;
  const path = `${owner.path}/${name}`;
  const node: NodePlan = {
    name,
    owner,
    compiled,
    reads: new Map([...keys].filter(([key]) => Object.hasOwn(compiled.channels, key))),
    retry: compiled.retryPolicy ?? graph.retryPolicy,
    next: staticEdges(graph, name),
    branches: Object.values(graph.builder.branches[name] ?? {}).map((branch) => planBranch(graph, branch)),
    config: createConfig(owner, name, compiled.metadata),
  };
  if (name === START) return node;
  if (compiled.timeout?.idleTimeout !== undefined)
    throw `the node \`${path}\` has an \`idleTimeout\`; use \`runTimeout\``;
  if (isGraph(compiled.bound)) {
    const option = compiled.errorHandlerNode ? "errorHandler" : compiled.timeout && "timeout";
    if (option) throw `the node \`${path}\` is a subgraph with the option \`${option}\`, which is not supported`;
    node.subgraph = planGraph(compiled.bound, path, owner);
    return node;
  }
  node.call = toCallable(graph, compiled.bound);
  if (compiled.errorHandlerNode) node.errorHandler = toCallable(graph, graph.nodes[compiled.errorHandlerNode].bound);
  const [entry] = compiled.writers[0].writes;
  if (graph.builder._schemaRuntimeDefinition && entry.channel === undefined) node.validate = entry.mapper?.func;
  return node;
}

export function staticEdges(graph: Graph, from: string): string[] {
  const targets = [...graph.builder.edges].filter(([start, end]) => start === from && end !== END);
  return [...new Set(targets.map(([, end]) => end))];
}

function planBranch(graph: Graph, { path, condition, ends }: Branch): NodePlan["branches"][number] {
  const chooser = path ?? (condition as Callable | Runnable);
  return { call: typeof chooser === "function" ? chooser : toCallable(graph, chooser), ends };
}

/**
 * LangGraph wraps each plain function in a runnable, whose `invoke` sets up callbacks and tracing. That takes far longer
 * than a whole step does, so the function is called directly.
 */
function toCallable(graph: Graph, runnable: Runnable): Callable {
  // LangGraph does not export its wrapper, but a writer is one.
  const wrapper = graph.nodes[START].writers[0] as unknown as Runnable;
  const isLambda = (runnable.constructor as { lc_name?(): string }).lc_name?.() === "RunnableLambda";
  const isWrapper = runnable.invoke === wrapper.invoke && !runnable.trace && !runnable.config;
  const { func } = runnable;
  if (!func || !(isLambda || isWrapper)) return (input, config) => sdk.settle(runnable.invoke(input, config));
  const call: Callable = (input, config) => {
    const result = sdk.settle(func.call(runnable, input, config));
    if (isRunnable(result)) return sdk.settle(result.invoke(input, config));
    if (!(isLambda && isObject(result) && typeof result.next === "function")) return result;
    // A lambda adds up what a generator yields.
    return sdk.settle(Reflect.construct(runnable.constructor, [{ func: () => result }]).invoke(input, config));
  };
  return Object.assign(call, { toString: () => String(func) });
}
