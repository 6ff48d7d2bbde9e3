/**
 * A script often ends by trying its graph, as in `await graph.invoke(...)`. No request can be made while a script loads,
 * so the top level is stopped there: a call to a graph that is already exported never returns.
 */

import { compiledGraph, type Graph, library, START, type Values } from "./library";

/** Set while the top level runs. */
let currentExports: (() => Values | undefined) | undefined;
let wasStopped = false;

export function watchExports(scriptExports: () => Values | undefined): void {
  currentExports = scriptExports;
  // Not every version exports the class of a compiled graph.
  const builder = new library.langgraph.StateGraph({ channels: { key: null } });
  const sample = builder.addNode("node", () => {}).addEdge(START, "node");
  const prototype: Graph = Object.getPrototypeOf(sample.compile());
  const { stream } = prototype;
  prototype.stream = function (this: Graph, input, config) {
    const isTrial = Object.values(currentExports?.() ?? {}).some((exported) => compiledGraph(exported) === this);
    if (!isTrial) return stream.call(this, input, config);
    wasStopped = true;
    sdk.write("skipped the top level's call of an exported graph, and what waits for it\n");
    return new Promise(() => {});
  };
}

export function exportsIfStopped(): Values | undefined {
  return wasStopped ? currentExports?.() : undefined;
}

export function endTopLevel(): void {
  currentExports = undefined;
}
