// A small library of notes on home energy, each of which points to others.

import notes from "./notes.json";

export type Note = (typeof notes)[number];

export function note(id: string): Note {
  const found = notes.find((candidate) => candidate.id === id);
  if (!found) throw new Error(`notes.json has no note \`${id}\``);
  return found;
}

export function keywords(text: string): string[] {
  return (text.toLowerCase().match(/[a-z]{2,}/g) ?? []).map((word) => word.replace(/(?<=...)(ing|ies|y|s)$/, ""));
}

const index = notes.map(({ id, title, tags }) => ({ id, words: new Set(keywords(`${title} ${tags}`)) }));

export function isIndexed(word: string): boolean {
  return index.some(({ words }) => words.has(word));
}

/** The ids of the notes that match, best first. A word counts for less the more notes have it. */
export function search(query: readonly string[]): string[] {
  const scores = new Map<string, number>();
  for (const word of query) {
    const holders = index.filter(({ words }) => words.has(word));
    for (const { id } of holders) scores.set(id, (scores.get(id) ?? 0) + 1 / holders.length);
  }
  return [...scores].sort(([, a], [, b]) => b - a).map(([id]) => id);
}
