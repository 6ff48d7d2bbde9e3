// The node of each client's test. `client.js` is one of the files in `clients/`.
import * as client from "./client.js";

export default async function call(state, ctx) {
  let reply = "";
  if (state.streams) {
    for await (const token of client.stream()) {
      ctx.emit(token);
      reply += token;
    }
  } else {
    reply = await client.request();
  }
  if (state.stop === "pause") ctx.interrupt("Go on?");
  if (state.stop === "kill") await fetch(`${process.env.PROVIDER_URL}/gate`);
  return { reply, seen: { ...process.env } };
}
