/** The `config` that a node is given. Each part is fetched when it is first used, since most nodes use few. */

import { decode, toPlainText } from "./codec";
import { type Config, isObject, library, type StandardSchema, type Values } from "./library";
import type { GraphPlan } from "./plan";
import { EventReporter, ToolReporter } from "./reports";
import { createStore } from "./store";
import { TokenStreamer } from "./tokens";

const { host } = sdk;

const DEFAULT_RECURSION_LIMIT = 25;
const NODE_RUN = "00000000-0000-0000-0000-000000000001";
const CHILD_CONFIG = Symbol.for("lc:child_config");

interface TaskDetails {
  thread: string;
  run: string;
  task: string;
  step: number;
  steps_left: number;
  streams_tokens: boolean;
  streams_tools?: boolean;
  streams_library?: boolean;
}

/** What LangGraph's own code reaches through `config.configurable`. */
export interface TaskAccess {
  input: unknown;
  read(keys: string | string[], withWrites: boolean): unknown;
  write(writes: [string, unknown][]): void;
}

let access: TaskAccess;
let details: TaskDetails | undefined;

function task(): TaskDetails {
  details ??= JSON.parse(host.task()) as TaskDetails;
  return details;
}

function runContext(): Values {
  return decode(sdk.callHost(() => host.context())) as Values;
}

export function setTaskAccess(current: TaskAccess): void {
  access = current;
}

/** Makes `config` the one that `getConfig`, `interrupt` and LangChain's runnables find. */
export function enterConfig(config: Config): void {
  library.singleton.getInstance().enterWith({ extra: { [CHILD_CONFIG]: config } });
}

export function interrupt(question: unknown, options?: { responseSchema?: StandardSchema }): unknown {
  const schema = options?.responseSchema;
  const answer = decode(host.interrupt(toPlainText(question)));
  return schema?.parse ? schema.parse(answer) : answer;
}

function writer(chunk: unknown): void {
  host.emit(toPlainText(chunk));
}

function refuseTask(_function: unknown, name: string): never {
  throw new Error(`the task \`${name}\` uses the functional API, which is not supported; call its function directly`);
}

export function factoryConfig(): Config {
  const context = runContext();
  return { configurable: { ...context, thread_id: task().thread }, context, store: createStore() };
}

export function createConfig(plan: GraphPlan, node: string, nodeMetadata: Values | undefined): Config {
  const base = plan.config;
  const config: Config = { ...base, store: createStore(), writer, interrupt, heartbeat: () => {} };
  const outerNodes = plan.path.split("/").slice(1);
  const namespace = () => [...outerNodes, `${node}:${task().task}`].join("|");
  const context = () => ({ ...(isObject(base.context) ? base.context : {}), ...runContext() });
  return addLazyFields(config, {
    callbacks() {
      const handlers = [...(base.callbacks ?? []), ...(task().streams_tokens ? [new TokenStreamer(namespace())] : [])];
      if (task().streams_tools) handlers.push(new ToolReporter(namespace()));
      if (!task().streams_library) return handlers.length > 0 ? handlers : undefined;
      handlers.push(new EventReporter(namespace()));
      // LangChain drops a custom event that is not dispatched within one of its runs.
      const manager = new library.CallbackManager(NODE_RUN);
      for (const handler of handlers) manager.addHandler(library.ensureHandler(handler), true);
      return manager;
    },
    configurable: () => ({
      ...base.configurable,
      ...runContext(),
      thread_id: task().thread,
      run_id: task().run,
      checkpoint_ns: namespace(),
      writer,
      __pregel_call: refuseTask,
      __pregel_read: (keys: string | string[], withWrites = false) => access.read(keys, withWrites),
      __pregel_scratchpad: { currentTaskInput: access.input, subgraphCounter: 0 },
      __pregel_send: (writes: [string, unknown][]) => access.write(writes),
      __pregel_task_id: task().task,
    }),
    context: () => checkedContext(plan, context()),
    executionInfo: () => ({
      checkpointNs: namespace(),
      taskId: task().task,
      threadId: task().thread,
      runId: task().run,
      nodeAttempt: host.attempt(),
    }),
    metadata: () => ({
      ...base.metadata,
      thread_id: task().thread,
      run_id: task().run,
      langgraph_step: task().step,
      langgraph_node: node,
      langgraph_checkpoint_ns: namespace(),
      checkpoint_ns: namespace(),
      ...nodeMetadata,
    }),
    recursionLimit: () => base.recursionLimit ?? Math.max(task().steps_left, DEFAULT_RECURSION_LIMIT),
    signal: () => new AbortController().signal,
  });
}

/** Checks a context by the graph's schema for it. LangGraph leaves a run that has none unchecked. */
function checkedContext(plan: GraphPlan, context: Values): Values {
  const result = plan.graph.builder._configRuntimeSchema?.["~standard"]?.validate(context);
  if (!result?.issues || Object.keys(context).length === 0) return context;
  throw new Error(`the run's context does not match the graph's schema for it: ${JSON.stringify(result.issues)}`);
}

function addLazyFields(config: Config, fields: Record<string, () => unknown>): Config {
  for (const [name, compute] of Object.entries(fields)) {
    const set = (value: unknown) => {
      Object.defineProperty(config, name, { value, writable: true, enumerable: true, configurable: true });
      return value;
    };
    Object.defineProperty(config, name, { get: () => set(compute()), set, enumerable: true, configurable: true });
  }
  return config;
}
