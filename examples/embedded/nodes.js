/** @type {import("osier").Node<{ cents: number, receipt: string }>} */
export const checkout = async (state, ctx) => {
  const payment = await ctx.capability("charge", { cents: state.cents });
  const address = ctx.interrupt("Where should the receipt go?");
  return { receipt: `${payment} sent to ${address}` };
};
