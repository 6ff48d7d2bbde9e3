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
