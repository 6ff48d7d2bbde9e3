import type { Ctx } from "osier";
import { type Delta, type State, settings } from "./settings";

interface Settings {
  /** How many of the latest messages stay, besides system messages. */
  keep: number;
  key: string;
}

/** Removes old messages. A tool's result goes when its call does. */
export function trimMessages(_: State, ctx: Ctx): Delta {
  const { keep = 20, key = "messages" } = settings<Settings>(ctx, ["keep", "key"]);
  if (!Number.isInteger(keep) || keep < 0) throw new Error("`keep` is a whole number, 0 or more");
  const messages = ctx.tail(key, ctx.count(key)).filter((message) => message.role !== "system");
  let firstKept = Math.max(0, messages.length - keep);
  while (firstKept > 0 && messages[firstKept]?.role === "tool") firstKept += 1;
  const removals = messages.slice(0, firstKept).map(({ id }) => ({ type: "remove", id }));
  return removals.length > 0 ? { [key]: removals } : {};
}
