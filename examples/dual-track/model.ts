import type { Ctx } from "osier";

/** What the model writes, or nothing when no model is configured. Any other error fails the task. */
export async function write(ctx: Ctx, instructions: string, question: string): Promise<string | undefined> {
  const system = { role: "system", content: instructions };
  try {
    return (await ctx.chat({ messages: [system, { role: "user", content: question }] })).content || undefined;
  } catch (error) {
    if (!/MODEL_(URL|NAME)\W+is not set/.test(String(error))) throw error;
  }
}
