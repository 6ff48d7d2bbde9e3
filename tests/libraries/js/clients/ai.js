import { openai } from "@ai-sdk/openai";
import { generateText, streamText } from "ai";

const model = openai.chat("test-model");

export async function request() {
  const { text } = await generateText({ model, prompt: "Hi" });
  return text;
}

export function stream() {
  return streamText({ model, prompt: "Hi" }).textStream;
}
