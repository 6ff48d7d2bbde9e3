export async function checkout(_, ctx) {
  return { total: (await ctx.call("price", "tea")) + (await ctx.call("price", "gold").catch(() => 0)) };
}

export function price(_, ctx) {
  console.log(`looking up ${ctx.input}`);
  if (ctx.input !== "tea") throw new Error("not for sale");
  return 314;
}
