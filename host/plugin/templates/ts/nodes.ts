// A node reads state and returns a delta: a write for each key that it changes.

import type { Ctx, Delta, Frozen } from "osier";

interface State {
  name?: string;
  greeting: string;
  words: number;
}

export function greet(state: Frozen<State>, ctx: Ctx): Delta<State> {
  return { greeting: `${ctx.config.salutation}, ${state.name ?? "world"}!` };
}

export function count(state: Frozen<State>): Delta<State> {
  return { words: state.greeting.split(" ").length };
}
