import type { Ctx, Json } from "osier";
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
  return { [to]: isYes(ctx.interrupt({ question: fillText(question, state, ctx), state: shown })) };
}

/** Only a plain yes approves: `true`, "yes", or `{"approved": true}`. */
export function isYes(answer: Json): boolean {
  if (typeof answer === "string") return /^(y|yes|ok|approved?)$/i.test(answer.trim());
  return answer === true || (answer as { approved?: Json } | null)?.approved === true;
}
