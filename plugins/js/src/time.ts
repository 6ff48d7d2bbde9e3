/** Clocks and timers. */

import { type Call, cancel, start } from "./calls";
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

function arm(timer: number, ms: unknown, fire: () => void): number {
  const onReply = ({ tag, val }: { tag: string; val: string }) => {
    sleeps.delete(timer);
    if (tag === "err") throw new Error(val);
    fire();
  };
  sleeps.set(timer, start("sleep", Math.max(Math.ceil(Number(ms)) || 0, 0), onReply));
  return timer;
}

function clear(timer: number): void {
  const sleep = sleeps.get(timer);
  sleeps.delete(timer);
  if (sleep) cancel(sleep);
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
