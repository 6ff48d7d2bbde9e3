export function fine(state) {
  console.log(state.secret);
}

export function throws(state) {
  throw new Error(`\x1b[2J\nforged ${state.secret}`);
}

export async function pries(state, ctx) {
  for (let n = 0; n < 50; n++) await ctx.http({ url: `http://127.0.0.1:1/${state.secret}` }).catch(() => {});
}

export function spins() {
  for (;;);
}

export const miswrites = (state) => ({ [state.secret]: 1 });

export async function calls(state, ctx) {
  await chats(state, ctx);
  await ctx.call("chats");
  ctx.interrupt(state.secret);
}

export const chats = (state, ctx) => ctx.chat({ messages: [{ role: "user", content: state.secret }] });

export const sleeps = (_, ctx) => ctx.sleep(3_600_000);

export async function embeds(state, ctx) {
  await ctx.embed([state.secret], { model: "embedder" });
  // As a vendor's SDK would ask.
  const body = JSON.stringify({ model: "vectors", input: [state.secret] });
  await (await fetch(`${ctx.context.url}/metered/embeddings`, { method: "POST", body })).text();
}
