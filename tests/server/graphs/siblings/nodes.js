export const ask = (_, ctx) => ({ log: [ctx.interrupt("sure?")] });

export const note = () => ({ log: ["noted"] });

export async function hold(state, ctx) {
  await ctx.http({ url: state.url });
}
