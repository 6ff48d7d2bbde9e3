import type { Ctx } from "osier";
import { type State, settings } from "./settings";

/** A tool that only hands off. The host does that, by following its `next` or `route`. */
export function handoff(_: State, ctx: Ctx): string {
  return settings<{ message: string }>(ctx, ["message"]).message ?? "The conversation has been handed over.";
}
