/** Clocks and timers. */

import { type Call, type Reply, reclaim, release, start } from "./calls";
import { clock } from "./varying";

type Callback = (...args: unknown[]) => void;

export function now(): number {
  return Number(clock() / 1_000_000n);
}

export const HostDate = new Proxy(Date, {
  construct: (native, args, target) => Reflect.construct(native, args.length > 0 ? args : [now()], target),
  apply: (native) => new native(now()).toString(),
});

export const performance = { timeOrigin: 0, now: () => Number(clock() / 1000n) / 1000 };

/** The sleep that each timer is waiting for. */
const sleeps = new Map<number, Call>();
let lastTimer = 0;

/**
 * A library may clear a timeout and set it again for each token of a stream, which would soon pass the limit on calls.
 * So a timer that is at least this long takes over the sleep of one just cleared, and then sleeps for what is left.
 */
const SHORTEST_REUSED_MS = 1000;

function arm(timer: number, delay: unknown, fire: () => void): number {
  const ms = Math.max(Math.ceil(Number(delay)) || 0, 0);
  let deadline: number | undefined;
  const onReply = ({ tag, val }: Reply) => {
    sleeps.delete(timer);
    if (tag === "err") throw new Error(val);
    const left = deadline === undefined ? 0 : deadline - now();
    if (left > 0) arm(timer, left, fire);
    else fire();
  };
  const reused = ms >= SHORTEST_REUSED_MS ? reclaim("timer", ms, onReply) : undefined;
  if (reused) deadline = now() + ms;
  sleeps.set(timer, reused ?? start("timer", ms, onReply));
  return timer;
}

function clear(timer: number): void {
  const sleep = sleeps.get(timer);
  sleeps.delete(timer);
  if (sleep) release(sleep);
}

export const timers = {
  setTimeout: (callback: Callback, ms?: number, ...args: unknown[]) => arm(++lastTimer, ms, () => callback(...args)),
  setInterval(callback: Callback, ms?: number, ...args: unknown[]): number {
    const timer = ++lastTimer;
    const tick = () => {
      arm(timer, ms, tick);
      callback(...args);
    };
    return arm(timer, ms, tick);
  },
  clearTimeout: clear,
  clearInterval: clear,
};
