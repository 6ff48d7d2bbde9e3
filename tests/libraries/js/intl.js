// Each export is a node that `test_js_platform.py` runs.
import { DateTime, Duration } from "luxon";

export function formats() {
  const out = [
    new Date(0).toLocaleString("en-US", { timeZone: "Asia/Tokyo" }),
    new Date(0).toLocaleDateString("de-DE", { dateStyle: "long" }),
    new Date(0).toLocaleDateString("zh-TW", { weekday: "short" }),
    new Date(0).toLocaleString("default", { month: "long" }),
    (1234.5).toLocaleString(),
    new Intl.NumberFormat("de-DE", { style: "currency", currency: "EUR" }).format(1234.5),
    new Intl.RelativeTimeFormat("en", { numeric: "auto" }).format(-1, "day"),
    new Intl.ListFormat("en").format(["a", "b", "c"]),
    new Intl.PluralRules("en", { type: "ordinal" }).select(2),
    [...new Intl.Segmenter().segment("a👨‍👩‍👧")].length,
  ];
  return { out };
}

export function refusals(state) {
  const calls = [
    () => (1).toLocaleString(state.out),
    () => new Intl.DateTimeFormat([state.out, "en"]),
    () => new Date(0).toLocaleDateString("en-US", { calendar: "hebrew" }),
    () => new Date(0).toLocaleDateString("th-TH"),
    () => new Intl.Collator("en"),
    () => ["b", "a"].sort((a, b) => a.localeCompare(b, "en")),
    () => new Intl.Segmenter("en", { granularity: "word" }).segment("今日は"),
  ];
  const out = calls.map((call) => {
    try {
      return `gave ${call()}`;
    } catch (error) {
      return error.message;
    }
  });
  return { out };
}

export function luxon() {
  const beforeSummer = DateTime.fromISO("2024-03-09T12:00", { zone: "America/New_York" });
  const out = [
    beforeSummer.plus({ days: 1 }).toISO(),
    beforeSummer.setZone("Asia/Tokyo").toLocaleString(DateTime.DATETIME_FULL),
    beforeSummer.setLocale("de-DE").toFormat("cccc, d. LLLL"),
    beforeSummer.minus({ days: 3 }).toRelative({ base: beforeSummer }),
    Duration.fromObject({ hours: 1, minutes: 30 }).toHuman(),
    DateTime.now().zoneName,
  ];
  return { out };
}
