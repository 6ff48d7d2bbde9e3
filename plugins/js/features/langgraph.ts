/**
 * Runs a LangGraph.js graph with each of its nodes as one task.
 *
 * The graph is the script's own, built by the script's own copy of `@langchain/langgraph`. Its compiled form is read
 * into a plan as the script loads, so a task starts from that plan. The host schedules, folds and checkpoints.
 *
 * Unlike other features, this one is added to a script that imports the package. The builder then gives the script an
 * entry module that calls `connect`; see `host/plugin/src/javascript/langgraph.rs`.
 */

import { watchCloning } from "./langgraph/copies";
import { graphs, setScript } from "./langgraph/exports";
import { bridge, type Library, setLibrary } from "./langgraph/library";
import { prepareMessages } from "./langgraph/messages";
import { watchExports } from "./langgraph/trial-runs";

function connect(library: Library): void {
  setLibrary(library);
  prepareMessages();
  watchCloning();
}

sdk.defineGlobals({
  __osierLangGraph: Object.assign(bridge, { connect, defineModule: sdk.defineLoadedModule, setScript, watchExports }),
});
sdk.provideGraphs(graphs);
