// Search by meaning over the knowledge base, which the host embeds as it is put in memory.

import articles from "./articles.json";
import { article } from "./search.js";

/** Unset unless there is an embedding model. */
export const MODEL = process.env.EMBEDDING_NAME;

/**
 * The articles nearest to `query`, best first.
 * @param {import("osier").Memory} memory
 * @param {string} query
 * @returns {import("./search.js").Hit[]}
 */
export function searchByMeaning(memory, query) {
  // Two models' vectors cannot be compared, so each model has a namespace.
  const namespace = ["reviews", encodeURIComponent(String(MODEL)).replaceAll(".", "%2E")];
  storeArticles(memory, namespace);
  return memory
    .search(namespace, { query })
    .map(({ key, score }) => ({ id: key, title: article(key).title, score: Math.round(Number(score) * 100) / 100 }));
}

/**
 * Makes the namespace match `articles.json`. Only new and edited articles are embedded.
 * @param {import("osier").Memory} memory
 * @param {string[]} namespace
 */
function storeArticles(memory, namespace) {
  const stored = new Map(memory.search(namespace, { limit: 1000 }).map(({ key, value }) => [key, value]));
  for (const { id, title, keywords, text } of articles) {
    const value = `${title}: ${keywords}. ${text}`;
    if (stored.get(id) !== value) memory.put(namespace, id, value);
    stored.delete(id);
  }
  for (const id of stored.keys()) memory.delete(namespace, id);
}
