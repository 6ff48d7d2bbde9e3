// Adds up what the lexicon says of each word, as changed by the words around it.

import { EXPECTED, INTENSIFIERS, NEGATORS, phrases, SHRUGS, SOFTENERS, valences, WISHES } from "./lexicon.js";
import { tokens, wordSet } from "./text.js";

/** @typedef {"positive" | "negative" | "neutral"} Sentiment */

const SENTENCE_ENDS = wordSet(". ! ? ;");
const CLAUSE_ENDS = wordSet(", : and because");
/** What follows these outweighs what came before: "looks great, but it leaks". */
const CONTRASTS = wordSet("but however yet until unfortunately sadly");
/** The clause that these open counts for less: "although it is slow, I love it". */
const CONCESSIONS = wordSet("although though despite albeit apart aside except");
/** How many words a negation or a wish reaches over. */
const REACH = 4;
const LONGEST_PHRASE = 10;
const NUMBERS = ["zero", "one", "two", "three", "four", "five"];

/**
 * @param {string} review
 * @returns {Sentiment}
 */
export function sentimentOf(review) {
  const words = tokens(review);
  const scores = opinions(words);
  const total = scores.reduce((sum, score) => sum + score, 0);
  const strength = scores.reduce((sum, score) => sum + Math.abs(score), 0);
  const lastContrast = words.findLastIndex((word) => CONTRASTS.has(word));
  const shrugs = words.slice(lastContrast + 1).filter((word) => SHRUGS.has(word)).length;
  const lean = rating(review) ?? total / (strength + 3 + 8 * Math.min(shrugs, 2));
  if (Math.abs(lean) < 0.2) return "neutral";
  return lean > 0 ? "positive" : "negative";
}

/**
 * The writer's own verdict, as in "2 stars" or "9/10", from -1 to 1.
 * @param {string} review
 */
function rating(review) {
  const spelt = review.replace(/\b[a-z]{3,5}\b/gi, (word) => {
    const number = NUMBERS.indexOf(word.toLowerCase());
    return number < 0 ? word : String(number);
  });
  // Not "a 5 star hotel", nor the date "3/10/24".
  const ratings = /(?<![\d/.])(\d\d?(?:\.\d)?)(?:(?: ?\/ ?| out of )(5|10)(?![\d/])| stars| star(?! \w))/gi;
  const found = [...spelt.matchAll(ratings)].at(-1);
  if (!found || /\b(?:not|n['’]t|wanted|wish|would|if|reviews)\b/i.test(sentenceAt(spelt, found.index))) return;
  const [given, scale] = [Number(found[1]), Number(found[2] ?? 5)];
  if (given <= scale) return (2 * given - scale - 1) / (scale - 1);
}

/**
 * @param {string} text
 * @param {number} index
 */
function sentenceAt(text, index) {
  return `${text
    .slice(0, index)
    .split(/[.!?,]/)
    .at(-1)}${text.slice(index).split(/[.!?,]/, 1)}`;
}

/**
 * A score for each word or phrase that holds an opinion.
 * @param {string[]} words
 */
function opinions(words) {
  /** @type {number[]} */
  const scores = [];
  /** @type {string[]} The words of this clause so far. */
  let clause = [];
  let [unweighed, weight] = [0, 1];
  for (let at = 0; at < words.length; ) {
    const word = words[at];
    const phrase = phraseAt(words, at);
    if (SENTENCE_ENDS.has(word)) {
      [clause, weight] = [[], 1];
    } else if (CONTRASTS.has(word) && !(word === "but" && clause.at(-1) === "nothing")) {
      // It answers the last few opinions, which may be in the sentence before.
      for (let i = Math.max(unweighed, scores.length - 3); i < scores.length; i++) scores[i] *= 0.25;
      [clause, weight, unweighed] = [[], 1.5, scores.length];
    } else if (CLAUSE_ENDS.has(word) || word === "but") {
      clause = [];
    }
    const score = phrase ? inContext(phrase.valence, clause) : wordScore(words, at, clause);
    if (score !== 0) scores.push(score * weight * (CONCESSIONS.has(clause[0]) ? 0.4 : 1));
    if (CONCESSIONS.has(word)) clause = [];
    if (!phrase && /^\w/.test(word)) clause.push(word);
    at += phrase?.length ?? 1;
  }
  return scores;
}

/**
 * @param {string[]} words
 * @param {number} at
 */
function phraseAt(words, at) {
  const candidates = phrases.get(words[at]);
  if (!candidates) return;
  const text = `${words.slice(at, at + LONGEST_PHRASE).join(" ")} `;
  for (const { pattern, valence } of candidates) {
    const found = pattern.exec(text);
    if (found) return { valence, length: found[0].split(" ").length - 1 };
  }
}

/**
 * @param {string[]} words
 * @param {number} at
 * @param {string[]} clause
 */
function wordScore(words, at, clause) {
  const word = words[at];
  if (word === "not" || word === "never") {
    // In a review, what "does not" happen is mostly a complaint, even in words that the lexicon lacks.
    const ahead = words.slice(at + 1, at + 1 + REACH);
    return ahead.some((next, i) => valences.has(next) || phraseAt(words, at + 1 + i)) ? 0 : -0.8;
  }
  if (clause.at(-1) === "too" && /^\w/.test(word)) return inContext(-2, clause);
  if (EXPECTED.has(word) && clause.slice(-3).some((before) => NEGATORS.has(before))) return -2;
  return inContext(valences.get(word) ?? 0, clause);
}

/**
 * @param {number} valence
 * @param {string[]} clause
 */
function inContext(valence, clause) {
  if (valence === 0) return 0;
  const near = clause.slice(-REACH);
  // "Not good" is a complaint, but "not bad" is only faint praise.
  if (near.some((word) => NEGATORS.has(word))) return valence > 0 ? -Math.min(valence, 2) : -valence * 0.5;
  if (near.some((word) => WISHES.has(word))) return valence > 0 ? -1 : 0;
  const degree = near.slice(-2);
  if (degree.some((word) => SOFTENERS.has(word))) return valence * 0.5;
  return degree.some((word) => INTENSIFIERS.has(word)) ? valence * 1.5 : valence;
}
