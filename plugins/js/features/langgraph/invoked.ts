/** Graphs that a node invokes. They run on LangGraph itself, within that node's task. */

import { bridge, type Graph } from "./library";

/** The keys of the graphs that this task has invoked. A node may return them, and they are dropped. */
export let invokedKeys: Set<string> | undefined;
/** What each of those calls returned, with what it was given. */
export const invokedInputs = new Map<unknown, unknown>();

const watched = new WeakSet<object>();

/** Wraps the methods of `graph`'s class. They change nothing unless a node's task is running. */
export function watchInvokedGraphs(graph: Graph): void {
  const prototype: Graph = Object.getPrototypeOf(graph);
  if (watched.has(prototype)) return;
  watched.add(prototype);
  const { invoke, stream } = prototype;
  prototype.stream = function (this: Graph, input, config) {
    if (bridge.interrupt) begin(this);
    return stream.call(this, input, config);
  };
  prototype.invoke = async function (this: Graph, input, config) {
    const result = await invoke.call(this, input, config);
    if (bridge.interrupt) invokedInputs.set(result, input);
    return result;
  };
}

function begin(graph: Graph): void {
  if (graph.checkpointer === true) {
    throw new Error("`checkpointer: true`, by which a subgraph keeps its state between calls, is not supported");
  }
  // The task's journal stands in for it.
  graph.checkpointer = undefined;
  invokedKeys ??= new Set();
  for (const key of Object.keys(graph.builder?.channels ?? {})) invokedKeys.add(key);
}
