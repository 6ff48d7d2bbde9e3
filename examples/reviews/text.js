/**
 * Lower-case words without accents, with "n't" spelt out. Sentence marks and emoji count as words.
 * @param {string} text
 * @returns {string[]}
 */
export function tokens(text) {
  const plain = text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .replace(/\b(?:can['’]?t|cannot)\b/g, "can not")
    .replace(/\bwon['’]?t\b/g, "will not")
    .replace(/\b(ai|is|are|was|were|do|does|did|has|have|had|would|could|should)n['’]?t\b/g, "$1 not")
    .replace(/['’]d\b/g, " would")
    .replace(/['’](?:s|ll|ve|re|m)\b/g, "")
    .replace(/([a-z])\1\1+/g, "$1")
    .replace(/\n\s*\n/g, ".")
    .replace(/\s-\s|[–—()]/g, ",");
  return plain.match(/[\p{L}\p{N}]+|[.,;:!?]|\p{Extended_Pictographic}/gu) ?? [];
}

/** @param {string} list Words with white space between. */
export function wordSet(list) {
  return new Set(list.trim().split(/\s+/));
}

const STOP_WORDS = wordSet(`
  a about after again all also am an and any are as at be been before but by can could did do does for from get got had
  has have he her here him his how i if in into is it its just me more my no not of on one only or our out she so some
  than that the their them then there they this to too up us very was we were what when which who will with would you
  your . , ; : ! ?`);

/**
 * The words worth searching for, cut so that "charge", "charges" and "charging" are one.
 * @param {string} text
 */
export function terms(text) {
  const words = tokens(text).filter((word) => !STOP_WORDS.has(word));
  return words.map((word) => word.replace(/(?<=...)(?:ing|ie[sd]|e[sd]?|y|s)$/, "").replace(/(.)\1$/, "$1"));
}
