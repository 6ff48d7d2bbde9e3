const HOUR = 3_600_000;

function post({ url, tag }, ctx, what) {
  return url && ctx.http({ method: "POST", url: `${url}/post/${tag}-${what}` });
}

export const before = () => ({ log: ["before"] });
export const after = () => ({ log: ["after"] });

export async function nap(state, ctx) {
  await post(state, ctx, "asleep");
  ctx.emit("asleep");
  if (state.ms) await ctx.sleep(state.ms);
  await post(state, ctx, "awake");
  ctx.emit("awake");
  return { log: ["nap"] };
}

export const child = async (state, ctx) => (await nap(state, ctx)).log;
export const caller = async (_, ctx) => ({ log: await ctx.call("child") });

export async function flaky(state, ctx) {
  await ctx.http({ url: `${state.url}/gate/${state.tag}` });
  throw new Error("out of kettles");
}

export async function held(state, ctx) {
  await ctx.http({ url: `${state.url}/gate/${state.tag}` });
  return { log: ["held"] };
}

export async function racer(_, ctx) {
  return { log: [await Promise.race([3, 1, 2].map((hours) => ctx.sleep(hours * HOUR).then(() => hours)))] };
}

export async function again(_, ctx) {
  await ctx.sleep(HOUR);
  return { log: ["again"] };
}
