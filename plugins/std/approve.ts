import type { Ctx } from "osier";
import { askApproval } from "./approval";
import { type Delta, fillText, type State, settings } from "./settings";

interface Settings {
  question: string;
  /** The keys whose values go with the question. */
  show: string[];
  /** The key that gets `true` or `false`. */
  to: string;
}

/** Pauses for a person's yes or no. */
export function approve(state: State, ctx: Ctx): Delta {
  const { question = "Approve?", show = [], to = "approved" } = settings<Settings>(ctx, ["question", "show", "to"]);
  const shown = show.length > 0 ? Object.fromEntries(show.map((key) => [key, state[key]])) : undefined;
  const asked = { question: fillText(question, state, ctx), state: shown };
  return { [to]: askApproval(ctx, asked, { editable: false }).approved };
}
