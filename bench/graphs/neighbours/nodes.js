/** @typedef {import("osier").Node<{ tasks: number, items: number[] }>} Node */
/** @typedef {(...given: Parameters<Node>) => void} Busy */

/** @type {Node} */
export const split = (state) => ({ items: Array(state.tasks).fill(0) });

export function spin() {
  for (;;);
}

/** @type {Busy} */
export function spinInHost(_state, ctx) {
  for (;;) ctx.count("items");
}

export const nothing = () => ({});

export const write = () => ({ folded: 1 });

export const writeMuch = () => ({ text: "x".repeat(10_000) });

/** @type {Busy} */
export async function sleep(_state, ctx) {
  await ctx.sleep(3_600_000);
}

/**
 * Each sleep is too short to become a timer in the store.
 * @type {Busy}
 */
export async function nap(_state, ctx) {
  for (;;) await ctx.sleep(4_000);
}

/** It keeps working, so it cannot give up its instance as a waiting task would. */
export function hold() {
  const held = new Uint8Array(240e6).fill(1);
  for (;;) held[0]++;
}
