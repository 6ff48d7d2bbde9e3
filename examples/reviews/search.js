// Okapi BM25 over the knowledge base. The index is built once, when the script loads: each task starts from the
// memory that the top level left.

import articles from "./articles.json";
import { terms } from "./text.js";

/** @typedef {{ id: string, title: string, score: number }} Hit */

const K1 = 1.2;
const B = 0.75;

const documents = articles.map(({ id, title, keywords, text }) => {
  // Keywords count double: they are the words that customers use.
  const words = terms([title, keywords, keywords, text].join(" "));
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
  return { id, title, counts, length: words.length };
});
const averageLength = documents.reduce((sum, { length }) => sum + length, 0) / documents.length;

/**
 * The articles that share a term with `query`, best first.
 * @param {string} query
 * @returns {Hit[]}
 */
export function search(query) {
  const wanted = new Set(terms(query));
  const hits = documents.map(({ id, title, counts, length }) => {
    const damping = K1 * (1 - B + (B * length) / averageLength);
    let score = 0;
    for (const [term, count] of counts) {
      if (wanted.has(term)) score += (rarity(term) * count * (K1 + 1)) / (count + damping);
    }
    return { id, title, score: Math.round(score * 100) / 100 };
  });
  return hits.filter((hit) => hit.score > 0).sort((a, b) => b.score - a.score);
}

/** @param {string} term */
function rarity(term) {
  const holders = documents.filter(({ counts }) => counts.has(term)).length;
  return Math.log(1 + (documents.length - holders + 0.5) / (holders + 0.5));
}

/** @param {string} id */
export function article(id) {
  const found = articles.find((candidate) => candidate.id === id);
  if (!found) throw new Error(`articles.json has no article \`${id}\``);
  return found;
}
