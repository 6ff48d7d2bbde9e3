export async function act(state, ctx) {
  const { memory, wait } = state.do ?? {};
  if (wait) await new Promise((resolve) => setTimeout(resolve, wait));
  const got = memory ? ctx.memory[memory[0]](...memory.slice(1)) : null;
  return { seen: [ctx.context], got: got ?? null };
}

export const roll = () => ({ roll: Math.random() });

export function ask(state, ctx) {
  if (state.do?.ask) ctx.interrupt(state.do.ask);
  return { seen: [ctx.context] };
}
