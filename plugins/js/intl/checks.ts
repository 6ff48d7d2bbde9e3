/** Decides whether a formatter can do exactly what it is asked. */

export type Options = { calendar?: string; numberingSystem?: string } | undefined;

export type Formatter = new (
  locale: string,
  options: Options,
) => { format(value: unknown): string; resolvedOptions(): NonNullable<Options> };

const DEFAULT_LOCALE = "en-US";
/** Tags that name no language, and so ask for the default. */
const NO_LANGUAGE = ["default", "und"];

/** The regions whose usual calendar is not the Gregorian. */
const REGIONAL_CALENDARS: Record<string, string> = { AF: "persian", IR: "persian", TH: "buddhist" };
const usualCalendars = new Map<string, string>();

function usualCalendar(tag: string): string {
  let calendar = usualCalendars.get(tag);
  if (calendar === undefined) {
    const locale = new Intl.Locale(tag).maximize();
    calendar = locale.calendar ?? REGIONAL_CALENDARS[locale.region ?? ""] ?? "gregory";
    usualCalendars.set(tag, calendar);
  }
  return calendar;
}

/** As `checkedLocale`, for a `DateTimeFormat`. */
export function checkedDateLocale(formatter: Formatter, locales: unknown, options: Options): string {
  const tag = checkedLocale(formatter, locales, options);
  const calendar = usualCalendar(tag);
  if (options?.calendar === undefined && calendar !== "gregory" && calendar !== "iso8601") {
    throw new RangeError(`a node's \`Intl\` has no calendar "${calendar}", which "${tag}" uses; ask for "gregory"`);
  }
  return tag;
}

/** The locale to give `formatter`. A full `Intl` would use the first of a list, so the others are not tried. */
export function checkedLocale(formatter: Formatter, locales: unknown, options: Options): string {
  const isPlain = typeof locales === "string" && bundledLocales.includes(locales);
  const wanted = isPlain ? [locales] : Intl.getCanonicalLocales(locales as string[]);
  const tag = wanted.find((candidate) => !NO_LANGUAGE.includes(candidate)) ?? DEFAULT_LOCALE;
  const locale = bundledLocales.includes(tag) ? undefined : new Intl.Locale(tag);
  if (locale && !bundledLocales.includes(locale.baseName)) {
    throw new RangeError(
      `this script's \`Intl\` has no data for the locale "${locale.baseName}". It has the locales that the script's ` +
        `own files name in a string, so add one such as \`const locales = ["${locale.baseName}"]\``,
    );
  }
  for (const option of ["calendar", "numberingSystem"] as const) {
    const asked = options?.[option] ?? locale?.[option];
    if (asked === undefined || asked === "gregory") continue;
    const used = new formatter(tag, options).resolvedOptions()[option];
    if (used !== undefined && used !== asked) throw new RangeError(`a node's \`Intl\` has no ${option} "${asked}"`);
  }
  return tag;
}
