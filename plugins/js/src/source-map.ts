/** Finds where a position in the bundle came from. */

import { decode } from "@jridgewell/sourcemap-codec";

/** The mappings come in sections, since decoding all of a large bundle's would take seconds. */
interface SourceMap {
  sources: string[];
  sections: {
    /** The line of the bundle at which the section starts, from 0. */
    line: number;
    /** The source, line and column to which the section's values are relative. */
    origin: [number, number, number];
    mappings: string;
  }[];
}

let text = "";
let map: SourceMap | undefined;

/** Keeps the map as text, since most tasks never need it. */
export function setSourceMap(json: string): void {
  text = json;
}

/** `file:line:column`. `line` counts from 1, and `column` from 0. */
export function originalPlace(line: number, column: number): string | undefined {
  map ??= JSON.parse(text) as SourceMap;
  const section = map.sections.findLast((candidate) => candidate.line < line);
  if (!section) return undefined;
  const segment = decode(section.mappings)[line - 1 - section.line]?.findLast(([start]) => start <= column);
  if (segment === undefined || segment.length === 1) return undefined;
  const [source, sourceLine, sourceColumn] = section.origin.map((origin, index) => origin + segment[index + 1]);
  return `${map.sources[source]}:${sourceLine + 1}:${sourceColumn + 1}`;
}
