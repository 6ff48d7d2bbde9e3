const text = { type: "text", text: "Here it is." };
const image = { type: "image", mimeType: "image/png", data: btoa("\x89PNG\r\n\x1a\n") };
const audio = { type: "audio", mimeType: "audio/wav", data: btoa("RIFF") };
const resource = { type: "resource", resource: { uri: "test://note", mimeType: "text/plain", text: "A note." } };

export const giveText = () => ({ content: [text] });
export const giveImage = () => ({ content: [image] });
export const giveAudio = () => ({ content: [audio] });
export const giveResource = () => ({ content: [resource] });
export const giveSeveral = () => ({ content: [text, image, resource] });

export function fail() {
  throw new Error("it always fails");
}

export function report(_, ctx) {
  for (const stage of ["begun", "halfway", "ended"]) {
    console.log(stage);
    ctx.emit(stage);
  }
}

function ask(ctx, message, properties) {
  const answer = ctx.interrupt({ message, schema: { type: "object", properties } });
  return { content: [{ type: "text", text: JSON.stringify(answer) }] };
}

const string = { type: "string" };

export const askName = (_, ctx) => ask(ctx, "Name?", { name: string });
export const askAccount = (state, ctx) => ask(ctx, state.message, { username: string, email: string });
export const confirm = (_, ctx) => ask(ctx, "Sure?", { ok: { type: "boolean" } });

export function askTwice(_, ctx) {
  ask(ctx, "Name?", { name: string });
  return ask(ctx, "Colour?", { color: string });
}

export const askWithDefaults = (_, ctx) =>
  ask(ctx, "Is this right?", {
    name: { type: "string", default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true },
  });

export function askChoices(_, ctx) {
  const three = (prefix) => [1, 2, 3].map((number) => prefix + number);
  const titled = three("value").map((value) => ({ const: value, title: value.toUpperCase() }));
  return ask(ctx, "Choose.", {
    untitledSingle: { type: "string", enum: three("option") },
    titledSingle: { type: "string", oneOf: titled },
    legacyEnum: { type: "string", enum: three("opt"), enumNames: three("Option ") },
    untitledMulti: { type: "array", items: { type: "string", enum: three("option") } },
    titledMulti: { type: "array", items: { anyOf: titled } },
  });
}
