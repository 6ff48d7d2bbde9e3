/** @typedef {import("osier").Node<any, import("osier").Ctx<any, any>>} Node */

/** @type {Node} */
export const returns = (_, ctx) => ctx.config;

/** @type {Node} */
export const resends = (state) => ({ log: [...state.log, "new"] });

/** @type {Node} */
export const mutates = (state) => {
  state.log.push("new");
};

/** @type {Node} */
export const chooses = (_, ctx) => {
  ctx.goto(ctx.config.to);
};

/** @type {Node} */
export const asks = (_, ctx) => ({ log: [ctx.interrupt("?")] });

/** @type {Node} */
export const posts = async (_, ctx) => {
  await ctx.http({ method: "POST", url: ctx.config.url });
  ctx.interrupt("?");
};

/** @type {Node} */
export const looks = (state, ctx) => ({ log: [ctx.input, state.x] });
