export function duration(ms: number): string {
  if (ms < 1) return `${Math.round(ms * 1000)} µs`;
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  if (ms < 3_600_000) return `${Math.round(ms / 60_000)} min`;
  return ms < 86_400_000 ? `${(ms / 3_600_000).toFixed(1)} h` : `${(ms / 86_400_000).toFixed(1)} d`;
}

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const moment = (time: number) => dates.format(time);

export const shortDigest = (digest: string) => digest.replace("sha256:", "").slice(0, 12);

export const clip = (text: string, length: number) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

export const count = (n: number, noun: string) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** A node's name from the top graph, as in `follow_up/ask`. */
export const nodePath = (path: string[], node: string) => [...path, node].join("/");

const WRITERS = new Map([
  ["__input__", "input"],
  ["__update__", "edit"],
  ["__host__", "host"],
]);

export const writer = (node: string) => WRITERS.get(node) ?? node;
