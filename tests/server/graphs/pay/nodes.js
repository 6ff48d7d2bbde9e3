export async function pay(state, ctx) {
  const path = `/slow/${state.tag}/${ctx.count("log")}`;
  await ctx.sleep(150);
  await ctx.http({ method: "POST", url: state.url + path });
  return { log: [path] };
}
