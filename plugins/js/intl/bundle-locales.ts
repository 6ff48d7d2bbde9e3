/**
 * Runs in Node.js when a script is built. Its argument is a JSON file that lists the script's own source files. It prints
 * code that gives `Intl` the data of each locale that a string in them names. All the data would be over 200 MB.
 */

import { existsSync, readFileSync } from "node:fs";
import "@formatjs/intl-getcanonicallocales/polyfill-force.js";
// Node.js's own varies with its version, and a script must build the same everywhere.
import "@formatjs/intl-locale/polyfill-force.js";

const FORMATTERS = ["pluralrules", "numberformat", "listformat", "relativetimeformat", "datetimeformat"];
const QUOTED_TAG = /(?<=["'`])[a-z]{2,3}(-[a-z\d]{1,8})*(?=["'`])/gi;

function parse(tag: string): Intl.Locale | undefined {
  // A word in capitals, such as "GET" or "ID", is seldom meant as a locale.
  if (!/^[a-z]+(-|$)/.test(tag)) return undefined;
  try {
    return new Intl.Locale(tag);
  } catch {
    return undefined;
  }
}

/** The most specific file for `locale`. Data for the same language in another script will not do. */
function dataFile(formatter: string, locale: Intl.Locale): string | undefined {
  const { language, script, region } = locale.maximize();
  const isUsualScript = formatter === "pluralrules" || script === new Intl.Locale(language).maximize().script;
  const names = [locale.baseName];
  if (isUsualScript) names.push(`${language}-${locale.region}`, language);
  else names.push(`${language}-${script}-${region}`, `${language}-${script}`);
  const files = names.map((name) => `node_modules/@formatjs/intl-${formatter}/locale-data/${name}.js`);
  return files.find((file) => existsSync(file));
}

const sources: string[] = JSON.parse(readFileSync(process.argv[2], "utf8"));
const tags = sources.flatMap((source) => readFileSync(source, "utf8").match(QUOTED_TAG) ?? []);
const locales = new Set<string>();
const files = new Set<string>();
// The first to be registered is the default.
for (const tag of new Set(["en", "en-US", ...tags.sort()])) {
  const locale = parse(tag);
  const found = FORMATTERS.map((formatter) => locale && dataFile(formatter, locale));
  if (!locale || !found.every((file) => file !== undefined)) continue;
  locales.add(locale.baseName);
  for (const file of found) files.add(file);
}

console.log(`const bundledLocales = ${JSON.stringify([...locales])};`);
for (const file of files) {
  const data = readFileSync(file, "utf8");
  // As in Node.js and browsers, a plain space comes before "AM", where the data has a narrow one.
  console.log(`${file.includes("datetimeformat") ? data.replace(/\u202f|\\u202f/gi, " ") : data};`);
}
// The polyfills build tables on first use, which each task would otherwise do again.
console.log("for (const locale of bundledLocales) [new Date(0), 1].toLocaleString(locale, { calendar: 'gregory' });");
