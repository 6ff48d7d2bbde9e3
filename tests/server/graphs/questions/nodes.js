export async function ask(state, ctx) {
  const answer = ctx.interrupt(ctx.config.question, state.options);
  await ctx.http({ url: `${process.env.URL}/told/${state.tag}/${answer}`, method: "POST" });
  if (answer === "wait") await ctx.sleep(86_400_000);
  return { log: [answer] };
}

export async function work(state, ctx) {
  if (state.gate) await ctx.http({ url: `${process.env.URL}/gate/${state.gate}` });
  if (state.nap) await ctx.sleep(state.nap);
  return { log: ["worked"] };
}

export async function caller({ via, tag, options, nap }, ctx) {
  if (via === "children") await Promise.all([ctx.call("ask"), ctx.call("work")]);
  else await ctx.call("called", { tag, options, nap });
}
