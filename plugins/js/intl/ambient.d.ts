declare module "@formatjs/*";

/** The locales whose data the script has. `bundle-locales.ts` writes it. */
declare const bundledLocales: string[];
