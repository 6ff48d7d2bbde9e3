// A node reads state and returns a delta: a write for each key that it changes.

/** @typedef {{ name?: string, greeting: string, words: number }} State */

/** @type {import("osier").Node<State>} */
export function greet(state, ctx) {
  return { greeting: `${ctx.config.salutation}, ${state.name ?? "world"}!` };
}

/** @type {import("osier").Node<State>} */
export function count(state) {
  return { words: state.greeting.split(" ").length };
}
