import type { Ctx } from "osier";
import { askApproval } from "./approval";
import { type Delta, fillText, type State, settings } from "./settings";

interface Settings {
  question: string;
  /** The keys whose values go with the question. */
  show: string[];
  /** The key that gets `true` or `false`. */
  to: string;
  /** The key that gets the reason for a no, or `null`. */
  reason_to: string;
}

/** Pauses for a person's yes or no. */
export async function approve(state: State, ctx: Ctx): Promise<Delta> {
  const config = settings<Settings>(ctx, ["question", "show", "to", "reason_to"]);
  const { show = [], to = "approved", reason_to } = config;
  const question = fillText(config.question ?? "Approve?", state, ctx);
  const shown = Object.fromEntries(show.map((key) => [key, state[key]]));
  const plain = { question, state: show.length > 0 ? shown : undefined };
  const [decision] = await askApproval(ctx, {
    actions: [{ name: ctx.node, args: shown, description: question, plain }],
  });
  const delta: Delta = { [to]: decision?.type === "approve" };
  if (reason_to !== undefined) delta[reason_to] = decision?.type === "reject" ? decision.reason : null;
  return delta;
}
