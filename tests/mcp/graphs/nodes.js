const url = (path) => process.env.MOCK_URL + path;

export async function prepare(state, ctx) {
  console.log("preparing");
  ctx.emit("halfway");
  if (state.tag) await ctx.http({ method: "POST", url: url(`/post/${state.tag}`) });
  if (state.gate) await ctx.http({ url: url(`/gate/${state.gate}`) });
  if (state.fail) throw new Error("out of kettles");
  return { log: [`prepared${state.resume}${ctx.context.suffix ?? ""}`] };
}

export const ask = (_, ctx) => ({ log: [ctx.interrupt(ctx.input)] });

export async function approve(state, ctx) {
  const { decisions } = ctx.interrupt({ action_requests: [{ name: "pay", args: { euros: 5 } }] });
  if (decisions[0].type === "approve") await ctx.http({ method: "POST", url: url(`/pay/${state.tag}`) });
  return { decision: decisions[0] };
}

export const receipt = () => ({ receipts: 1 });

export const add = (_, ctx) => ctx.input.x + 1;
