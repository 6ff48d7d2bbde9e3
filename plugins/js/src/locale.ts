/**
 * Makes the locale-aware methods refuse a locale or options.
 *
 * QuickJS's versions of these methods ignore those arguments, so a time asked for in Tokyo would silently be given in
 * UTC. In a script that names a `toLocale…String` method, the `Intl` feature replaces those three.
 */

type Method = (this: unknown, ...args: unknown[]) => unknown;

/** The languages whose letters change case in their own way. All others follow Unicode's default rules. */
const SPECIAL_CASING = /^(az|el|hy|lt|tr)(-|$)/i;

const NOT_BUNDLED = "this script was built without `Intl`; name `Intl` in its source to have it";
const NO_COLLATOR = "a node has no `Intl.Collator`; without them it compares code points";
const NO_CASING = "a node's `Intl` has no casing rules; without a locale it follows Unicode's default rules";

/** Wraps `prototype[name]`. `unsupported` picks out the arguments that the built-in method would ignore. */
function guard(prototype: object, name: string, reason: string, unsupported: (args: unknown[]) => unknown[]): void {
  const builtIn = (prototype as Record<string, Method>)[name];
  const guarded: Method = function (...args) {
    const ignored = unsupported(args);
    if (ignored.length > 0) {
      const shown = ignored.map((argument) => JSON.stringify(argument)).join(" and ");
      throw new RangeError(`\`${name}\` cannot honour ${shown}, since ${reason}`);
    }
    return builtIn.apply(this, args);
  };
  Object.defineProperty(guarded, "name", { value: name });
  Object.defineProperty(prototype, name, { value: guarded, writable: true, configurable: true });
}

/** False for `undefined`, `[]` and `{}`, which all ask for the defaults. */
function isGiven(argument: unknown): boolean {
  if (typeof argument !== "object" || argument === null) return argument !== undefined;
  return Object.values(argument).some((value) => value !== undefined);
}

function localeAndOptionsAt(position: number): (args: unknown[]) => unknown[] {
  return (args) => (args.length > position ? args.slice(position, position + 2).filter(isGiven) : []);
}

for (const name of ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"]) {
  guard(Date.prototype, name, NOT_BUNDLED, localeAndOptionsAt(0));
}
for (const prototype of [Number.prototype, BigInt.prototype]) {
  guard(prototype, "toLocaleString", NOT_BUNDLED, localeAndOptionsAt(0));
}
const typedArrayPrototype = Object.getPrototypeOf(Uint8Array.prototype);
for (const prototype of [Array.prototype, typedArrayPrototype]) {
  guard(prototype, "toLocaleString", NOT_BUNDLED, localeAndOptionsAt(0));
}
guard(String.prototype, "localeCompare", NO_COLLATOR, localeAndOptionsAt(1));
for (const name of ["toLocaleLowerCase", "toLocaleUpperCase"]) {
  guard(String.prototype, name, NO_CASING, ([locales]) =>
    [locales ?? []].flat().filter((locale, index) => index === 0 && SPECIAL_CASING.test(String(locale))),
  );
}
