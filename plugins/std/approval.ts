/** Asking a person for approval. The host words the questions and reads the answers, as it does for its own. */

import type { Ctx, Json } from "osier";

export interface Action {
  name: string;
  args: object;
  description: string;
  /** The fields that ask about this action alone, for a client that gives plain answers. */
  plain: { question: string; [field: string]: unknown };
}

type Request =
  | { actions: Action[] }
  /** `tools` has the schema of each tool that an edit may call. */
  | { calls: { name: string; description: string; arguments: string }[]; tools: Record<string, Json> };

export type Decision =
  | { type: "approve" }
  /** `declined` is what a model is told. */
  | { type: "reject"; reason: string | null; declined: string }
  | { type: "edit"; name: string; arguments: string }
  /** The person answers in the tool's place. */
  | { type: "respond"; message: string };

type Reply = { question: Json } | { decisions: (Decision | null)[] };

/** Pauses until each action or call has a decision. A call whose arguments are not an object has `null`. */
export async function askApproval(ctx: Ctx, request: Request): Promise<(Decision | null)[]> {
  const answers: Json[] = [];
  for (;;) {
    const reply = await ctx.capability<Reply>("std.approval", { ...request, answers });
    if ("decisions" in reply) return reply.decisions;
    answers.push(ctx.interrupt(reply.question));
  }
}
