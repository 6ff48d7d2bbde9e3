/**
 * The `Intl` feature: FormatJS's polyfills, made to refuse what they have no data for.
 *
 * Left alone they fall back to English and the Gregorian calendar, which would be a silently wrong answer.
 */

import "@formatjs/intl-getcanonicallocales/polyfill-force.js";
import "@formatjs/intl-locale/polyfill-force.js";
import "@formatjs/intl-pluralrules/polyfill-force.js";
import "@formatjs/intl-numberformat/polyfill-force.js";
import "@formatjs/intl-listformat/polyfill-force.js";
import "@formatjs/intl-relativetimeformat/polyfill-force.js";
import "@formatjs/intl-datetimeformat/polyfill-force.js";
import "@formatjs/intl-datetimeformat/add-all-tz.js";
import "@formatjs/intl-segmenter/polyfill-force.js";
import "@formatjs/intl-supportedvaluesof/polyfill-force.js";
import { checkedDateLocale, checkedLocale, type Formatter, type Options } from "./checks";
import { define } from "./define";
import "./methods";

const formatters = Intl as unknown as Record<string, Formatter>;

for (const name of ["DateTimeFormat", "ListFormat", "NumberFormat", "PluralRules", "RelativeTimeFormat"]) {
  const formatter = formatters[name];
  const check = name === "DateTimeFormat" ? checkedDateLocale : checkedLocale;
  const checked = ([locales, options]: unknown[]) => [check(formatter, locales, options as Options), options];
  const handler: ProxyHandler<Formatter> = {
    construct: (_, args, target) => Reflect.construct(formatter, checked(args), target),
    apply: (_, receiver, args) => Reflect.apply(formatter, receiver, checked(args)),
  };
  define(Intl, name, new Proxy(formatter, handler));
}

for (const name of ["Collator", "DisplayNames", "DurationFormat"]) {
  // A `function`, so that `new` reaches the error too.
  define(Intl, name, function unavailable() {
    throw new RangeError(`a node has no \`Intl.${name}\``);
  });
}

/** The writing systems that have no spaces, whose words only a dictionary can find. */
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const { segment } = Intl.Segmenter.prototype;

define(Intl.Segmenter.prototype, "segment", function (this: Intl.Segmenter, text: string) {
  if (this.resolvedOptions().granularity === "word" && UNSPACED.test(text)) {
    throw new RangeError(
      "a node's `Intl.Segmenter` cannot find the words of a language that is written without spaces",
    );
  }
  return segment.call(this, text);
});
