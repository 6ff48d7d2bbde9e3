export async function send(_, ctx) {
  const messages = [["system", "Be brief."], { stored: "messages" }, "What is it?"];
  await Promise.allSettled(["chat", "responses", "anthropic", "gemini"].map((model) => ctx.chat({ model, messages })));
  return { messages: [["assistant", "sent"], "thanks"] };
}
