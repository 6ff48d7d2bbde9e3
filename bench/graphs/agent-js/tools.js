/** @type {(state: unknown, ctx: import("osier").Ctx<{ a: number, b: number }>) => number} */
export const add = (_, ctx) => ctx.input.a + ctx.input.b;
