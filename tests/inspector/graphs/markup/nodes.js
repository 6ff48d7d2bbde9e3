export async function write(state, ctx) {
  console.log(state.text);
  await ctx.http({ method: "POST", url: `${state.url}/orders?token=sesame-in-a-query` });
  const answer = ctx.interrupt({ [state.text]: state.text });
  return { copy: { [state.text]: answer }, messages: [{ role: "assistant", content: state.text }] };
}

export function fail(state) {
  throw new Error(state.text);
}
