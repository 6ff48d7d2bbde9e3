/** @type {import("osier").Node<{ n: number }>} */
export function remember({ n }, ctx) {
  ctx.memory.put(["users", String(n % 100)], String(n), { text: `item ${n}`, n });
  return {};
}
