/**
 * Makes the locale-aware methods refuse a locale or options.
 *
 * QuickJS has no `Intl`, and its versions of these methods ignore those arguments. A time asked for in Tokyo would
 * silently be given in UTC.
 */

type Method = (this: unknown, ...args: unknown[]) => unknown;

/** The languages whose letters change case in their own way. All others follow Unicode's default rules. */
const SPECIAL_CASING = /^(az|el|hy|lt|tr)(-|$)/i;

/** Wraps `prototype[name]`. `unsupported` picks out the arguments that the built-in method would ignore. */
function guard(prototype: object, name: string, advice: string, unsupported: (args: unknown[]) => unknown[]): void {
  const builtIn = (prototype as Record<string, Method>)[name];
  const guarded: Method = function (...args) {
    const ignored = unsupported(args);
    if (ignored.length > 0) {
      const shown = ignored.map((argument) => JSON.stringify(argument)).join(" and ");
      throw new RangeError(`\`${name}\` cannot honour ${shown}, since a node has no \`Intl\`; ${advice}`);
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
  guard(Date.prototype, name, "use `toISOString` or the `getUTC` methods", localeAndOptionsAt(0));
}
for (const prototype of [Number.prototype, BigInt.prototype]) {
  guard(prototype, "toLocaleString", "use `toFixed` or `toString`", localeAndOptionsAt(0));
}
const typedArrayPrototype = Object.getPrototypeOf(Uint8Array.prototype);
for (const prototype of [Array.prototype, typedArrayPrototype]) {
  guard(prototype, "toLocaleString", "format each item, and use `join`", localeAndOptionsAt(0));
}
guard(String.prototype, "localeCompare", "without them it compares code points", localeAndOptionsAt(1));
for (const name of ["toLocaleLowerCase", "toLocaleUpperCase"]) {
  guard(String.prototype, name, "without a locale it follows Unicode's default rules", ([locales]) =>
    [locales ?? []].flat().filter((locale, index) => index === 0 && SPECIAL_CASING.test(String(locale))),
  );
}
