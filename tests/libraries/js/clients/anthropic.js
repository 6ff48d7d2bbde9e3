import Anthropic from "@anthropic-ai/sdk";

const client = new Anthropic();
const question = { model: "test-model", max_tokens: 100, messages: [{ role: "user", content: "Hi" }] };

export async function request() {
  const message = await client.messages.create(question);
  return message.content[0].text;
}

export async function* stream() {
  for await (const event of client.messages.stream(question)) {
    if (event.type === "content_block_delta") yield event.delta.text;
  }
}
