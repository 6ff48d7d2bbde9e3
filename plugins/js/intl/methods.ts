/** The `toLocale…String` methods. They keep their formatters, since making one takes a hundred times as long as using it. */

import { define } from "./define";

type Options = Record<string, unknown>;
type Formatter = { format(value: number): string };

const DATE_FIELDS = ["dateStyle", "weekday", "year", "month", "day"];
const TIME_FIELDS = ["timeStyle", "dayPeriod", "hour", "minute", "second", "fractionalSecondDigits"];
const DATE = { year: "numeric", month: "numeric", day: "numeric" };
const TIME = { hour: "numeric", minute: "numeric", second: "numeric" };

/** Each method adds its `defaults` if none of its `fields` is given. */
const DATE_METHODS = [
  { name: "toLocaleString", fields: [...DATE_FIELDS, ...TIME_FIELDS], defaults: { ...DATE, ...TIME } },
  { name: "toLocaleDateString", fields: DATE_FIELDS, defaults: DATE, refused: "timeStyle" },
  { name: "toLocaleTimeString", fields: TIME_FIELDS, defaults: TIME, refused: "dateStyle" },
];

const formatters = new Map<string, Formatter>();

function formatterFor(kind: "DateTimeFormat" | "NumberFormat", locales: unknown, options: Options): Formatter {
  const key = JSON.stringify([kind, [locales ?? []].flat().map(String), options]);
  let formatter = formatters.get(key);
  if (!formatter) {
    formatter = Reflect.construct(Intl[kind], [locales, options]) as Formatter;
    formatters.set(key, formatter);
  }
  return formatter;
}

/** The options that are given, inherited ones included. */
function copy(given: Options | undefined): Options {
  const options: Options = {};
  for (const name in given) if (given[name] !== undefined) options[name] = given[name];
  return options;
}

for (const { name, fields, defaults, refused } of DATE_METHODS) {
  define(Date.prototype, name, function (this: Date, locales?: unknown, given?: Options) {
    const time = this.getTime();
    if (Number.isNaN(time)) return "Invalid Date";
    const options = copy(given);
    if (refused && refused in options) throw new TypeError(`\`${name}\` does not take \`${refused}\``);
    if (!fields.some((field) => field in options)) Object.assign(options, defaults);
    return formatterFor("DateTimeFormat", locales, options).format(time);
  });
}

for (const prototype of [Number.prototype, BigInt.prototype]) {
  define(prototype, "toLocaleString", function (this: number, locales?: unknown, options?: Options) {
    return formatterFor("NumberFormat", locales, copy(options)).format(this.valueOf());
  });
}

for (const prototype of [Array.prototype, Object.getPrototypeOf(Uint8Array.prototype)]) {
  define(prototype, "toLocaleString", function (this: (number | undefined)[], locales?: string, options?: Options) {
    return Array.from(this, (item) => item?.toLocaleString(locales, options) ?? "").join(",");
  });
}
