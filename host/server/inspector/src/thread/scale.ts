// The timeline's axis. A long spell with nothing running is folded, or a day's pause would leave every bar a hairline.

const SHORTEST_FOLD_MS = 100;
/** A fold's width, as a share of the time spent running. */
const FOLD_SHARE = 0.08;

export interface Scale {
  /** From 0 to 100. */
  percent(time: number): number;
  folds: [from: number, to: number][];
  total: number;
}

/** `spans` are in the order in which they start. */
export function scaleOf(spans: [start: number, end: number][]): Scale {
  const first = spans[0]?.[0] ?? 0;
  const gaps: Scale["folds"] = [];
  let last = first;
  for (const [start, end] of spans) {
    if (start > last) gaps.push([last, start]);
    last = Math.max(last, end);
  }
  const busy = gaps.reduce((left, [from, to]) => left - (to - from), last - first);
  const long = gaps.filter(([from, to]) => to - from > Math.max(SHORTEST_FOLD_MS, busy / 2));
  const width = Math.max(busy, 0.01) * Math.min(FOLD_SHARE, 0.5 / long.length);
  const position = (time: number) =>
    long.reduce((at, [from, to]) => (time >= to ? at - (to - from) + width : at), time - first);
  const whole = position(last) || 1;
  return { percent: (time) => (100 * position(time)) / whole, folds: long, total: last - first };
}
