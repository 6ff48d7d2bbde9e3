/**
 * Recognises the reducers that the host has built in. Any other costs an instance for each write.
 *
 * Most are written as lambdas, so one is recognised only if its whole source is a known expression of its parameters.
 */

import type { Operator } from "./library";

export type BuiltIn = "append" | "max" | "merge" | "min" | "sum";

export interface KnownReducer {
  name: BuiltIn;
  /** Whether the function does as the built-in reducer does, for a key that starts with `initial`. */
  suits(initial: unknown): boolean;
  /** The write in the form that the built-in reducer takes, or undefined if it changes nothing. */
  normalize(write: unknown): unknown;
}

const isNumber = (value: unknown) => Number.isFinite(value);
const orNothing = (write: unknown) => write ?? undefined;

const CONCAT: KnownReducer = {
  name: "append",
  suits: Array.isArray,
  normalize: (write) => (Array.isArray(write) || write === undefined ? write : [write]),
};
const SPREAD: KnownReducer = {
  name: "append",
  suits: Array.isArray,
  normalize: (write) => (Array.isArray(write) || write === undefined ? write : [...(write as Iterable<unknown>)]),
};
const MERGE: KnownReducer = {
  name: "merge",
  suits: (initial) => initial != null && Object.getPrototypeOf(initial) === Object.prototype,
  normalize: (write) => (write == null ? undefined : { ...write }),
};

/** The parameters are called `a` and `b` here. */
const EXPRESSIONS = new Map<string, KnownReducer>([
  ["a+b", { name: "sum", suits: isNumber, normalize: orNothing }],
  ["a.concat(b)", CONCAT],
  ["[...a,...b]", SPREAD],
  ["{...a,...b}", MERGE],
  ["({...a,...b})", MERGE],
  ["Math.max(a,b)", { name: "max", suits: isNumber, normalize: orNothing }],
  ["Math.min(a,b)", { name: "min", suits: isNumber, normalize: orNothing }],
]);

/** A function of two plain parameters whose body is one expression, which the third or fourth group has. */
const ONE_EXPRESSION =
  /^(?:function\s*[\w$]*\s*|[\w$]*)\(([\w$]+), ([\w$]+)\)\s*(?:=>\s*)?(?:\{\s*return (.*);\s*\}|(.*))$/;

const SHARED_WORDS = new Set(
  "Array Object Set const else false function if let new null return true typeof undefined void".split(" "),
);

/** Whether two reducers must do the same, as they do if they have one source that uses no variable from outside. */
export function isSameReducer(first: Operator | undefined, second: Operator | undefined): boolean {
  if (first === second) return true;
  const form = first && closedForm(first);
  return form !== undefined && form === (second && closedForm(second));
}

/** A reducer's source with its parameters renamed, or undefined if it may use any other variable. */
function closedForm(operator: Operator): string | undefined {
  const [, parameters, body] = /^[^(]*\(([\w$, ]*)\)(.*)$/s.exec(Function.prototype.toString.call(operator)) ?? [];
  if (body === undefined || /["'`/]/.test(body)) return undefined;
  const names = parameters.split(", ");
  let isClosed = true;
  // A word after a single dot is a property.
  const form = body.replace(/(\.*)([A-Za-z_$][\w$]*)/g, (text, dots, word) => {
    if (dots === "." || SHARED_WORDS.has(word)) return text;
    isClosed &&= names.includes(word);
    return `${dots}#${names.indexOf(word)}`;
  });
  return isClosed ? form.replace(/\s+/g, " ") : undefined;
}

export function recognize(operator: Operator): KnownReducer | undefined {
  // The bundler has printed the source, so its layout is known and it has no types.
  const match = ONE_EXPRESSION.exec(Function.prototype.toString.call(operator));
  if (!match) return undefined;
  const [, first, second, returned, expression] = match;
  const rename = (word: string) => {
    if (word === first) return "a";
    if (word === second) return "b";
    return word === "a" || word === "b" ? "outer" : word;
  };
  return EXPRESSIONS.get((returned ?? expression).replace(/[\w$]+/g, rename).replaceAll(" ", ""));
}
