export async function take(state, ctx) {
  const ballast = new Uint8Array(state.megabytes << 20).fill(1);
  const id = `${Math.random()} ${Date.now()}`;
  ctx.emit(id);
  const response = await fetch(state.url, { method: "POST", body: id, signal: AbortSignal.timeout(600_000) });
  const reply = { id, text: "", megabytes: ballast.length >> 20 };
  for await (const piece of response.body) {
    const text = new TextDecoder().decode(piece);
    if (!reply.text) ctx.send("note", id);
    reply.text += text;
    ctx.emit(text);
  }
  return { replies: [reply] };
}

export const note = (_, ctx) => ({ replies: [ctx.input] });
