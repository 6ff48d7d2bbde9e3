/** @param {unknown} _state @param {import("osier").Ctx} ctx */
export function ask(_state, ctx) {
  return { answer: ctx.interrupt("Go on?") };
}
