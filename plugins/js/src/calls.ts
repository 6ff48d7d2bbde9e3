/** Calls to the host, and the event loop that waits for the slow ones. */

import host from "osier:node/host@0.1.0";
import { parse, stringify } from "./json";
import { asyncContext, runJobs, throwUnhandled } from "./promise";

export type Reply = ReturnType<typeof host.wait>[1];

export interface Call {
  capability: string;
  request: string;
  /** Returns true if the reply is one piece of several, and more will come. */
  onReply(reply: Reply): unknown;
  context: unknown;
  /** The host's name for it, once it has started. */
  id?: number;
}

const pending = new Map<number, Call>();
/** The calls that the top level made. It runs ahead of time, so they start with each task. */
const postponed = new Set<Call>();
let isPostponing = false;
/** Cheaper for a task to read than the set, since using any object writes to its page of memory. */
export let hasPostponedCalls = false;
/** Calls that are cancelled at the next wait, unless they are reclaimed first. */
const released: Call[] = [];

/** Makes a call that the host may refuse, and throws a refusal as an `Error` with the host's message. */
export function callHost<T>(call: () => T): T {
  try {
    return call();
  } catch (thrown) {
    throw new Error((thrown as { payload?: string }).payload ?? String(thrown));
  }
}

/** Starts an outside call. */
export function start(capability: string, request: unknown, onReply: Call["onReply"]): Call {
  const call = { capability, request: stringify(request), onReply, context: asyncContext.current, id: undefined };
  if (isPostponing) postponed.add(call);
  else send(call);
  return call;
}

function send(call: Call): void {
  call.id = host.start(call.capability, call.request);
  pending.set(call.id, call);
}

/** Gives up a call, unless it has ended. */
export function cancel(call: Call): void {
  if (call.id === undefined) postponed.delete(call);
  else if (pending.delete(call.id)) host.cancel(call.id);
}

/** As `cancel`, but the call goes on until the event loop next waits, so that `reclaim` can have it. */
export function release(call: Call): void {
  if (call.id === undefined) postponed.delete(call);
  else if (pending.delete(call.id)) released.push(call);
}

/** Takes over a released call that has the same request, if there is one. */
export function reclaim(capability: string, request: unknown, onReply: Call["onReply"]): Call | undefined {
  const index = released.findIndex((call) => call.capability === capability && call.request === stringify(request));
  if (index < 0) return undefined;
  const call = { ...released.splice(index, 1)[0], onReply, context: asyncContext.current };
  pending.set(call.id as number, call);
  return call;
}

/** Calls `work`, and holds back the calls that it starts until `startPostponed`. */
export function postponingCalls<T>(work: () => T): T {
  isPostponing = true;
  const result = work();
  isPostponing = false;
  hasPostponedCalls = postponed.size > 0;
  return result;
}

/** Whether the top level made a request that may have an effect. */
export function hasPostponedUnsafeRequest(): boolean {
  const requests = [...postponed].filter((call) => call.capability === "fetch");
  return requests.some((call) => !["GET", "HEAD"].includes(parse<{ method: string }>(call.request).method));
}

export function dropPostponed(): void {
  postponed.clear();
}

export function startPostponed(): void {
  postponed.forEach(send);
}

export function callAsync<T, Raw = T>(capability: string, request: unknown, decode?: (reply: Raw) => T): Promise<T> {
  // Created now, so that its stack has the line that made the call.
  const failure = new Error();
  return new Promise((resolve, reject) => {
    start(capability, request, ({ tag, val }) => {
      if (tag === "err") reject(Object.assign(failure, { message: val }));
      else resolve(decode ? decode(parse(val)) : parse(val));
    });
  });
}

export function callSync<T>(capability: string, request: unknown): T {
  const [, { tag, val }] = host.wait(host.start(capability, stringify(request)));
  if (tag === "err") throw new Error(val);
  return parse(val);
}

/** Runs the event loop until `result` settles, if it is a promise. Calls that are still pending are abandoned. */
export function settle(result: unknown): unknown {
  let outcome: { value: unknown } | { error: unknown } | undefined;
  if (typeof (result as PromiseLike<unknown> | undefined)?.then === "function") {
    (result as PromiseLike<unknown>).then(
      (value) => {
        outcome = { value };
      },
      (error) => {
        outcome = { error };
      },
    );
  } else {
    outcome = { value: result };
  }
  runJobs();
  while (!outcome && pending.size > 0) {
    for (const { id } of released.splice(0)) host.cancel(id as number);
    const [id, reply] = host.wait(null);
    const call = pending.get(id);
    pending.delete(id);
    asyncContext.current = call?.context;
    if (call?.onReply(reply) === true) pending.set(id, call);
    runJobs();
  }
  if (outcome && "error" in outcome) throw outcome.error;
  throwUnhandled();
  if (!outcome) throw new Error("the node awaits a promise that can never settle: no call or timer is pending");
  return outcome.value;
}
