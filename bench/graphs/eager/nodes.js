/** @typedef {import("osier").Node<{ fast: number, slow: number }>} Node */

/** @type {Node} */
export async function fast(_state, ctx) {
  await ctx.sleep(100);
  return { fast: 1 };
}

/** @type {Node} */
export async function slow(_state, ctx) {
  await ctx.sleep(2000);
  return { slow: 1 };
}
