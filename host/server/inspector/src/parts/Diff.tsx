import { diffLines } from "diff";
import { useMemo } from "preact/hooks";
import { count } from "../format";
import { own, pretty } from "../json";
import type { Values } from "../types";
import { Some } from "./basics";

const CONTEXT_LINES = 2;

/** The keys that differ between two states, line by line. */
export function Diff({ before, after, only }: { before: Values; after: Values; only?: string[] }) {
  const changed = useMemo(() => {
    const keys = only ?? [...new Set([...Object.keys(before), ...Object.keys(after)])];
    const texts = keys.map((key) => ({ key, old: pretty(own(before, key)), now: pretty(own(after, key)) }));
    return texts.filter(({ old, now }) => old !== now).map(({ key, old, now }) => ({ key, lines: lines(old, now) }));
  }, [before, after, only]);
  if (changed.length === 0) return <p class="hint">No key differs.</p>;
  return (
    <div class="diff">
      {changed.map(({ key, lines }) => (
        <section key={key} aria-label={key}>
          <code>{key}</code>
          <pre class="value">
            <Some of={lines} step={60}>
              {([tone, text]) => <span class={tone}>{text}</span>}
            </Some>
          </pre>
        </section>
      ))}
    </div>
  );
}

type Line = [tone: "added" | "removed" | "same", text: string];

function lines(old: string, now: string): Line[] {
  const parts = diffLines(old, now, { timeout: 300, ignoreNewlineAtEof: true }) ?? [
    { value: old, added: false, removed: true },
    { value: now, added: true, removed: false },
  ];
  return parts.flatMap(({ value, added, removed }) => {
    const tone = added ? "added" : removed ? "removed" : "same";
    const all = value.replace(/\n$/, "").split("\n");
    const skipped = all.length - 2 * CONTEXT_LINES;
    if (tone === "same" && skipped > 1) all.splice(CONTEXT_LINES, skipped, `⋯ ${count(skipped, "line")}`);
    return all.map((text): Line => [tone, text]);
  });
}
