import type { Ctx } from "osier";

interface State {
  refunded: number[];
}

const ORDERS = new Map([
  [1001, { item: "kettle", euros: 35, status: "delivered" }],
  [1002, { item: "toaster", euros: 48, status: "on its way" }],
]);

export function findOrder(state: State, ctx: Ctx<{ order: number }>) {
  const { order } = ctx.input;
  const found = ORDERS.get(order);
  if (found === undefined) throw new Error(`there is no order ${order}`);
  return state.refunded.includes(order) ? { ...found, status: "refunded" } : found;
}

/** The model gets the whole result, and `refunded` is also written to the state. */
export function refund(state: State, ctx: Ctx<{ order: number }>) {
  const { euros, status } = findOrder(state, ctx);
  if (status !== "delivered") throw new Error(`the order is ${status}`);
  return { refunded: [ctx.input.order], euros };
}
