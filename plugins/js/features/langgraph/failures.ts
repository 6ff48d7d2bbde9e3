/** What follows when a node throws: a pause, a command for its graph, a retry or its error handler. */

import { interrupt } from "./config";
import { attemptsOf } from "./describe";
import { type Callable, type Command, type Config, isObject, library, type RetryPolicy } from "./library";
import type { NodePlan } from "./plan";

const { host } = sdk;

/** The statuses that LangGraph does not retry by default. */
const FINAL_STATUSES = [400, 401, 402, 403, 404, 405, 406, 407, 409];

interface Thrown {
  code?: string;
  command?: Command;
  error?: { code?: string };
  interrupts?: { value: unknown }[];
  message?: string;
  name?: string;
  response?: { status?: number };
  status?: number;
}

/** What the node counts as having returned, and whether that came from its error handler. Otherwise this throws. */
export function recover(node: NodePlan, input: unknown, thrown: unknown): { result: unknown; isHandled: boolean } {
  const error: Thrown = isObject(thrown) ? thrown : {};
  // A graph that the node invoked has ended with `Command.PARENT`, and addressed the command to the node.
  if (error.name === "ParentCommand") return { result: forThisGraph(node, error.command as Command), isHandled: false };
  // A thrown interrupt takes no answer. As in LangGraph, the node pauses until its state lets it go on.
  while (error.interrupts?.length) interrupt(error.interrupts[0].value);
  const { retry, errorHandler } = node;
  const isRetried = retry !== undefined && host.attempt() < attemptsOf(retry);
  if (isRetried && (retry.retryOn ?? isWorthRetrying)(thrown)) {
    host.retryAfter(BigInt(Math.round(backoff(retry, host.attempt()))));
    throw thrown;
  }
  host.retryAfter(null);
  if (!errorHandler) throw thrown;
  const __pregel_node_error = new library.langgraph.NodeError(node.name, thrown);
  const config = { ...node.config, configurable: { ...node.config.configurable, __pregel_node_error } };
  return { result: errorHandler(input, config), isHandled: true };
}

/** A node may also throw a command for its parent itself, which LangGraph has then not addressed. */
function forThisGraph(node: NodePlan, command: Command): Command {
  const isAddressed = command.graph === node.config.configurable?.checkpoint_ns;
  return isAddressed ? { ...command, graph: undefined } : command;
}

function isWorthRetrying(thrown: unknown): boolean {
  const { name, message, code, status, response, error }: Thrown = isObject(thrown) ? thrown : {};
  if (/^(Cancel|AbortError)/.test(message ?? "") || name === "AbortError" || name === "GraphValueError") return false;
  if (code === "ECONNABORTED" || error?.code === "insufficient_quota") return false;
  return !FINAL_STATUSES.includes(Number(response?.status ?? status));
}

/** In milliseconds, with LangGraph's defaults. */
function backoff(policy: RetryPolicy, attempt: number): number {
  const { initialInterval = 500, backoffFactor = 2, maxInterval = 128_000, jitter = true } = policy;
  return Math.min(maxInterval, initialInterval * backoffFactor ** (attempt - 1)) + (jitter ? Math.random() * 1000 : 0);
}

/** Calls a node that has a `runTimeout`. When that passes, its signal aborts and the call throws. */
export function callWithTimeout(node: NodePlan, runTimeout: number, input: unknown, config: Config): unknown {
  const controller = new AbortController();
  config.signal = controller.signal;
  const timer = setTimeout(() => {
    const error = new library.langgraph.NodeTimeoutError({
      node: node.name,
      kind: "run",
      elapsed: runTimeout,
      runTimeout,
    });
    controller.abort(error);
    // This ends the wait for the node.
    throw error;
  }, runTimeout);
  try {
    return (node.call as Callable)(input, config);
  } finally {
    clearTimeout(timer);
  }
}
