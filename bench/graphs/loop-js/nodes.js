/** @type {import("osier").Node<{ n: number }>} */
export function step(state) {
  return { n: state.n + 1 };
}
