/** Finds the graphs that a script exports, and takes the host's calls to them. */

import type { Graphs } from "../../src/features";
import { addClasses, decode, encode, toText } from "./codec";
import { factoryConfig } from "./config";
import { describeGraph, Functions } from "./describe";
import { watchInvokedGraphs } from "./invoked";
import { fold } from "./keys";
import { type Class, compiledGraph, type Graph, library, type Values } from "./library";
import { type GraphPlan, planGraph } from "./plan";
import { runNode, runRouter } from "./task";
import { endTopLevel, exportsIfStopped } from "./trial-runs";

/** What the builder found out about the script. */
interface Script {
  /** The classes of its own files. */
  classes(): Record<string, Class | false>;
  /** The exports that its `langgraph.json` lists. Only of these is it known that a function is a factory. */
  namedGraphs: string[];
}

interface Planned {
  plan: GraphPlan;
  functions: Functions;
}

let exported: Values = {};
let script: Script;
/** For each exported graph, its plan or why it has none. */
const planned = new Map<string, Planned | { problem: unknown }>();
/** The function that each name stands for, so that a task finds it in one look-up. */
const tasks = new Map<string, () => string>();

export function setScript(details: Script): void {
  script = details;
}

/** As LangGraph's server does, this also takes a builder. */
function toGraph(value: unknown): Graph | undefined {
  return value instanceof library.langgraph.StateGraph ? value.compile() : compiledGraph(value);
}

function plan(graph: Graph, name: string): Planned {
  watchInvokedGraphs(graph);
  const plan = planGraph(graph, name);
  return { plan, functions: new Functions(plan) };
}

function addTasks({ nodes, routers }: Functions): void {
  for (const [name, node] of nodes) tasks.set(name, () => runNode(node));
  for (const [name, node] of routers) tasks.set(name, () => runRouter(node));
}

/** A graph that cannot be run is an error only once it is asked for. */
function adopt(name: string, value: unknown): void {
  try {
    const graph = toGraph(value);
    if (!graph) return;
    const found = plan(graph, name);
    planned.set(name, found);
    addTasks(found.functions);
  } catch (problem) {
    planned.set(name, { problem });
  }
}

/** A parameter that has a default is not counted in `length`. */
function takesConfig(factory: unknown): boolean {
  return !/^[^(=]*\(\)\s*(\{|=>)(?!\s*(return )?__async\(\w+, arguments)/.test(String(factory));
}

function callFactory(name: string, config: object): Planned {
  const graph = toGraph(sdk.settle((exported[name] as (config: object) => unknown)(config)));
  if (!graph) throw `the function \`${name}\` returned no graph`;
  return plan(graph, name);
}

function find(name: string): Planned {
  const found = planned.get(name);
  if (found && "problem" in found) throw found.problem;
  if (found) return found;
  if (typeof exported[name] === "function") return callFactory(name, { configurable: {} });
  const problem = name in exported ? `the export \`${name}\` is not a graph` : `the script exports no \`${name}\``;
  const graphs = [...planned.keys()].map((graph) => `\`${graph}\``);
  throw `${problem}; ${graphs.length > 0 ? `its graphs are ${graphs.join(", ")}` : "export a compiled `StateGraph`"}`;
}

function toDescription({ plan, functions }: Planned): string {
  return toText(describeGraph(plan, functions));
}

/** Calls a factory with the run's config, and checks that it made the graph that the host is running. */
function findForRun(name: string): Planned {
  const described = find(name);
  if (typeof exported[name] !== "function" || !takesConfig(exported[name])) return described;
  const made = callFactory(name, factoryConfig());
  if (toDescription(made) !== toDescription(described)) {
    throw `the factory \`${name}\` made a graph with other nodes, edges or keys for this run than for an empty config`;
  }
  return made;
}

function exportOf(functionName: string): string {
  return functionName.slice(0, functionName.indexOf("/"));
}

export const graphs: Graphs = {
  exportsIfStopped,

  prepare(module) {
    endTopLevel();
    addClasses(script.classes());
    exported = module;
    planned.clear();
    tasks.clear();
    for (const [name, value] of Object.entries(module)) {
      const isFixedFactory = script.namedGraphs.includes(name) && typeof value === "function" && !takesConfig(value);
      const made = isFixedFactory ? Promise.resolve().then(() => value()) : value;
      if (!(made instanceof Promise)) adopt(name, made);
      else made.then((settled) => adopt(name, settled)).catch((problem) => planned.set(name, { problem }));
    }
  },

  describe: (name) => toDescription(find(name)),

  run(name) {
    if (!tasks.has(name)) addTasks(findForRun(exportOf(name)).functions);
    const task = tasks.get(name);
    if (!task) throw `the script has no node \`${name}\``;
    return task();
  },

  reduce(name, current, write) {
    const { reducers, givenFinalValue } = find(exportOf(name)).functions;
    const key = reducers.get(name);
    if (!key) throw `the script has no reducer \`${name}\``;
    const before = current === null ? undefined : decode(current, key.holdsMessages);
    const after = toText(encode(fold(key, before, decode(write, key.holdsMessages))));
    const subgraph = givenFinalValue.get(name);
    if (subgraph && current !== null && repeatsItems(current, write, after)) {
      throw `the write to \`${key.name}\` begins with the items that are there, so they would be doubled; give the subgraph \`${subgraph}\` the same reducer function for that key as its parent`;
    }
    return after;
  },
};

/** Whether a reducer was given its list with more items after it, and kept the old ones twice. All three are JSON. */
function repeatsItems(before: string, write: string, after: string): boolean {
  if (!before.startsWith("[")) return false;
  const [items, written, result] = [before, write, after].map((text) => JSON.stringify(JSON.parse(text)));
  const opening = `${items.slice(0, -1)},`;
  return written.startsWith(opening) && result === opening + written.slice(1);
}
