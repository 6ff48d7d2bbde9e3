import type { Node } from "osier";
import { isIndexed, keywords, note, search } from "./library";
import { write } from "./model";

interface State {
  question: string;
  query: string[];
  /** Notes are held by id. */
  documents: string[];
  evidence: string[];
  leads: string[];
  rounds: number;
  follow_up: string;
  report: string;
  answer: string;
}

const NOTES_PER_FETCH = 2;

/** Everyday words, and the library's for the same thing. */
const SYNONYMS = new Map(
  Object.entries({
    aircon: "heat pump",
    chill: "draught",
    cold: "draught insulation",
    draft: "draught",
    ev: "car",
    furnace: "boiler",
    mold: "damp",
    mould: "damp",
    pv: "solar",
  }),
);

export const rewrite: Node<State> = (state) => {
  if (state.question === undefined) throw new Error(`there is no question; pass --input '{"question": "..."}'`);
  const words = keywords(state.question).flatMap((word) => SYNONYMS.get(word)?.split(" ") ?? word);
  return { query: [...new Set(words)].filter(isIndexed) };
};

export const retrieve: Node<State> = (state) => {
  const documents = search(state.query).slice(0, NOTES_PER_FETCH);
  return { documents, leads: leadsFrom(documents) };
};

/** One round: fetches the best leads, which may point to more. */
export const research: Node<State> = async (state, ctx) => {
  const round = state.rounds + 1;
  if (ctx.context.fail_in_round === round) throw new Error(`the archive is down in round ${round}`);
  await ctx.sleep(Number(ctx.config.latency_ms));
  const evidence = state.leads.slice(0, NOTES_PER_FETCH);
  return { evidence, leads: leadsFrom([...state.documents, ...state.evidence, ...evidence]), rounds: 1 };
};

export const report: Node<State> = async (state, ctx) => {
  const notes = [...state.documents, ...state.evidence].map(note);
  if (notes.length === 0) return { report: "I found nothing on that. My notes cover heating, insulation and solar." };
  const findings = notes.map(({ title, text }) => `- ${title}: ${text}`).join("\n");
  const written = await write(ctx, `Answer in a short report, from these notes alone:\n${findings}`, state.question);
  return { report: written ?? findings };
};

export const answer: Node<State> = (state) => ({ answer: `${state.report}\n\n${state.follow_up}` });

/** The notes that those already read point to. */
function leadsFrom(read: string[]): string[] {
  return [...new Set(read.flatMap((id) => note(id).see))].filter((id) => !read.includes(id));
}
