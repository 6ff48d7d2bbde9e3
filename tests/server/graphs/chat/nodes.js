export async function reply(state, ctx) {
  return { messages: [await ctx.chat({ messages: state.messages })] };
}

export function approve(state, ctx) {
  const wish = state.messages.findLast((message) => message.role === "user").content;
  if (!wish.startsWith("book")) return;
  const content = ctx.interrupt({ approve: wish }) ? `done: ${wish}` : "dropped";
  return { messages: [{ role: "assistant", content }] };
}
