import OpenAI from "openai";

const client = new OpenAI();
const question = { model: "test-model", messages: [{ role: "user", content: "Hi" }] };

export async function request() {
  const completion = await client.chat.completions.create(question);
  return completion.choices[0].message.content;
}

export async function* stream() {
  for await (const chunk of await client.chat.completions.create({ ...question, stream: true })) {
    yield chunk.choices[0].delta.content ?? "";
  }
}
