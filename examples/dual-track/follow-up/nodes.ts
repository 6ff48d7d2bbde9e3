import type { Node } from "osier";
import { note } from "../library";
import { write } from "../model";

interface State {
  question: string;
  documents: string[];
  gap: string;
  follow_up: string;
}

/** For each thing that a note may depend on: how to ask for it, and the signs that the reader has already said. */
const DETAILS: Record<string, { ask: string; said: RegExp }> = {
  age: { ask: "roughly when your home was built", said: /\b(1[89]|20)\d\ds?\b|victorian|\bold\b|new.build/i },
  fuel: { ask: "how you heat your home now", said: /\b(gas|oil|lpg|wood|storage heaters?)\b/i },
  roof: { ask: "which way your roof faces", said: /\b(north|south|east|west)/i },
  hours: { ask: "when in the day you use most electricity", said: /\b(day ?time|evenings?|nights?|from home)\b/i },
  budget: { ask: "how much you can spend", said: /[$£€]|budget|afford/i },
};

export const findGap: Node<State> = (state) => {
  const details = state.documents.flatMap((id) => note(id).depends).map((name) => DETAILS[name]);
  const unsaid = details.find(({ said }) => !said.test(state.question));
  return { gap: unsaid?.ask ?? "what you would most like to change about your home's energy use" };
};

export const ask: Node<State> = async (state, ctx) => {
  const worded = await write(ctx, `Do not answer yet. In one short question, ask this: ${state.gap}.`, state.question);
  return { follow_up: worded ?? `Could you tell me ${state.gap}?` };
};
