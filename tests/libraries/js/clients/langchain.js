import { ChatOpenAI } from "@langchain/openai";

const model = new ChatOpenAI({ model: "test-model", maxRetries: 1 });

export async function request() {
  const message = await model.invoke("Hi");
  return message.content;
}

export async function* stream() {
  for await (const chunk of await model.stream("Hi")) yield chunk.content;
}
