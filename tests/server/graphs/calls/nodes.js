export async function main(_, ctx) {
  return { log: await Promise.all([ctx.call("note"), ctx.call("ask", "a"), ctx.call("ask", "b")]) };
}

export function note(_, ctx) {
  ctx.emit("noting");
  return "noted";
}

export const ask = (_, ctx) => ctx.interrupt(ctx.input);
