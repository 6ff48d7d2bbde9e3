export async function first(state, ctx) {
  const { url, post, fail, recall, flood = 0 } = state.with;
  ctx.emit({ from: "first" });
  console.log("working");
  for (let n = 0; n < flood; n++) ctx.emit([n, "x".repeat(100_000)]);
  if (fail) throw new Error("out of kettles");
  if (post) await ctx.http({ method: "POST", url: `${url}/post/${state.tag}` });
  if (recall) ctx.memory.put("notes/node", "echo", ctx.memory.get("notes/client", recall));
  return { log: [`first${state.tag}`] };
}

export async function second(state, ctx) {
  const { url, gate } = state.with;
  if (gate) await ctx.http({ url: `${url}/gate/${gate}` });
  return { log: [`second${state.tag}${ctx.context.suffix ?? ""}`] };
}

export function ask(_, ctx) {
  return { log: [[ctx.input, ctx.interrupt(ctx.input), ...Object.values(ctx.context)]] };
}
