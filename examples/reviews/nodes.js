import { intentOf } from "./intent.js";
import { MODEL, searchByMeaning } from "./meaning.js";
import { article, search } from "./search.js";
import { sentimentOf } from "./sentiment.js";

/**
 * @typedef {import("./search.js").Hit} Hit
 * @typedef {object} State
 * @property {string} review
 * @property {import("./sentiment.js").Sentiment} sentiment
 * @property {string} intent
 * @property {Hit[]} retrieved
 * @property {Hit[]} reranked
 * @property {string} reply
 * @property {boolean} approved
 * @typedef {import("osier").Node<State>} Node
 */

/** An unrelated article can score up to about this much: as a cosine of all-MiniLM-L6-v2, or for one shared word. */
const CHANCE = MODEL ? 0.2 : 6;

const OPENINGS = {
  positive: "Thank you for the kind review. We are glad to hear it.",
  neutral: "Thank you for taking the time to write to us.",
  negative: "We are sorry that we let you down, and thank you for telling us.",
};

const CLOSINGS = {
  positive: "We hope to see you again.",
  neutral: "If there is anything we can do better, we would like to know.",
  negative: "Reply to this message and a member of our team will put it right.",
};

/** @type {Node} */
export function sentiment(state) {
  if (state.review === undefined) throw new Error(`there is no review; pass --input '{"review": "..."}'`);
  return { sentiment: sentimentOf(state.review) };
}

/** @type {Node} */
export function intent(state) {
  return { intent: intentOf(state.review, state.sentiment) };
}

/** @type {Node} */
export function retrieve(state, ctx) {
  const hits = MODEL ? searchByMeaning(ctx.memory, state.review) : search(state.review);
  return { retrieved: hits.slice(0, Number(ctx.config.limit)) };
}

/**
 * Retrieval sees only the text. This favours what the customer wants, and drops chance matches.
 * @type {Node}
 */
export function rerank(state, ctx) {
  // A happy customer who mentions the delivery needs no advice on lost parcels.
  if (state.intent === "praise") return { reranked: [] };
  /** @param {Hit} hit */
  const isWanted = (hit) => article(hit.id).intent === state.intent;
  const ranked = state.retrieved
    .map((hit) => ({ ...hit, score: hit.score * (isWanted(hit) ? 2 : 1) }))
    .sort((a, b) => b.score - a.score);
  const good = ranked.filter((hit) => hit.score > ranked[0].score * 0.6 && (isWanted(hit) || hit.score >= CHANCE));
  return { reranked: good.slice(0, Number(ctx.config.limit)) };
}

/** @type {Node} */
export async function reply(state, ctx) {
  const policies = state.reranked.map((hit) => article(hit.id).text);
  const brief = `Reply to this ${state.sentiment} review for the shop, in under 80 words. Promise only what these say:`;
  const messages = [
    { role: "system", content: [brief, ...policies].join("\n") },
    { role: "user", content: state.review },
  ];
  const draft = await ctx.chat({ messages }).catch(unlessOffline);
  return { reply: draft?.content || [OPENINGS[state.sentiment], ...policies, CLOSINGS[state.sentiment]].join(" ") };
}

/** @type {Node} */
export function approve(state, ctx) {
  const question = { question: 'Send this reply? Answer yes, no or {"reply": "your own words"}.', reply: state.reply };
  // An unclear answer must not send anything, so it gets the question again.
  for (;;) {
    /** @type {{ approved?: unknown, reply?: unknown } | null} */
    const answer = ctx.interrupt(question);
    const verdict = String(answer?.approved ?? answer).trim();
    if (/^(false|no?|reject(ed)?)$/i.test(verdict)) return { approved: false };
    if (typeof answer?.reply === "string" && answer.reply.trim()) return { approved: true, reply: answer.reply };
    if (/^(true|y(es)?|ok|approved?)$/i.test(verdict)) return { approved: true };
  }
}

/**
 * Having no model is fine. A model that fails is not.
 * @param {Error} error
 */
function unlessOffline(error) {
  if (!/MODEL_(URL|NAME)\W+is not set/.test(error.message)) throw error;
  return undefined;
}
