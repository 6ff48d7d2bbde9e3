/** @type {import("osier").Node<{ ms: number, days: number[] }>} */
export async function nap(state, ctx) {
  const began = Date.now();
  await ctx.sleep(state.ms);
  return { days: [Math.floor((Date.now() - began) / 86_400_000)] };
}
