import type { Ctx, Node } from "osier";

interface Summary {
  name: string;
  words: number;
  sentence: string;
  /** The commonest words, with their counts. */
  frequent: [string, number][];
}

interface State {
  summaries: Summary[];
  words: number;
  report: { name: string; words: number; summary: string; keywords: string[] }[];
}

const COMMON = new Set(
  `a about after all also an and any are as at be because been before but by can could did do does each for from had has
   have he her him his how i if in into is it its may me more most much must my no not of on once one only or other our
   out over she so some such than that the their them then there these they this those through to too two under until
   up us very was we were what when where which while who will with would you your`.split(/\s+/),
);

/** Map: sees one file, as `ctx.input`. Its summary is the sentence richest in the file's frequent words. */
export const summarise: Node<State, Ctx<{ name: string; text: string }>> = (_state, ctx) => {
  const { name, text } = ctx.input;
  const sentences = text.split(/(?<=[.!?])\s+|\n\s*\n/).map((sentence) => ({ sentence, words: wordsIn(sentence) }));
  const counts = tally(sentences.flatMap(({ words }) => words.filter((word) => !COMMON.has(word))));

  let best = { sentence: "", score: 0 };
  let total = 0;
  for (const { sentence, words } of sentences) {
    const weight = [...new Set(words)].reduce((sum, word) => sum + (counts.get(word) ?? 0), 0);
    const score = weight / Math.sqrt(words.length);
    if (score > best.score) best = { sentence, score };
    total += words.length;
  }
  const sentence = best.sentence.replace(/\s+/g, " ").trim();
  return { summaries: [{ name, words: total, sentence, frequent: top([...counts], 50) }], words: total };
};

/** Reduce: a file's keywords are frequent in it and rare in the others (tf-idf), which no one map task can know. */
export const compare: Node<State> = ({ summaries }) => {
  const holders = tally(summaries.flatMap(({ frequent }) => frequent.map(([word]) => word)));
  const rarity = (word: string) => Math.log(1 + summaries.length / (holders.get(word) ?? 1));
  const report = summaries.map(({ name, words, sentence, frequent }) => {
    const weighted = frequent.map(([word, count]): [string, number] => [word, count * rarity(word)]);
    return { name, words, summary: sentence, keywords: top(weighted, 5).map(([word]) => word) };
  });
  return { report };
};

function wordsIn(text: string): string[] {
  return text.toLowerCase().match(/[\p{L}\p{M}\p{N}]+(?:['’]\p{L}+)?/gu) ?? [];
}

function tally(words: string[]): Map<string, number> {
  const counts = new Map<string, number>();
  for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
  return counts;
}

function top(scored: [string, number][], n: number): [string, number][] {
  return scored.sort(([, a], [, b]) => b - a).slice(0, n);
}
