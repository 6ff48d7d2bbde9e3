import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Loading } from "../api";
import { count, shortDigest } from "../format";
import { plain } from "../json";
import { here } from "../route";

export function Loaded<T>({ from, children }: { from: Loading<T>; children: (data: T) => ComponentChildren }) {
  return (
    <>
      <Problem text={from.error} />
      {from.data !== undefined ? children(from.data) : !from.error && <output class="empty">Loading…</output>}
    </>
  );
}

export function Problem({ text }: { text?: string }) {
  return text ? (
    <p class="problem" role="alert">
      {text}
    </p>
  ) : null;
}

export const Badge = ({ status }: { status: string }) => <span class={`badge ${status}`}>{status}</span>;

export const Digest = ({ digest }: { digest: string }) => <code title={digest}>{shortDigest(digest)}</code>;

const SHOWN_CHARACTERS = 1500;

/** Any value, as text. A long one is cut short until it is asked for. */
export function Value({ value, tone = "" }: { value: unknown; tone?: string }) {
  const [isWhole, setWhole] = useState(false);
  if (value === undefined) return <span class="hint">unset</span>;
  const text = value === "" ? '""' : plain(value);
  const hidden = isWhole ? 0 : text.length - SHOWN_CHARACTERS;
  return (
    <pre class={`value ${tone} ${typeof value === "string" ? "prose" : ""}`}>
      {hidden > 0 ? `${text.slice(0, SHOWN_CHARACTERS)}… ` : text}
      {hidden > 0 && (
        <button type="button" class="link" onClick={() => setWhole(true)}>
          Show {count(hidden, "more character")}
        </button>
      )}
    </pre>
  );
}

/** The first of many items, with a button for more. */
export function Some<T>({
  of,
  step = 50,
  children,
}: {
  of: T[];
  step?: number;
  children: (item: T) => ComponentChildren;
}) {
  const [shown, setShown] = useState(step);
  return (
    <>
      {of.slice(0, shown).map(children)}
      {of.length > shown && (
        <button type="button" class="link" onClick={() => setShown(shown * 2)}>
          Show more ({(of.length - shown).toLocaleString("en")} left)
        </button>
      )}
    </>
  );
}

export function Entries({ of }: { of: Record<string, unknown> }) {
  return (
    <dl class="entries">
      <Some of={Object.entries(of)}>
        {([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>
              <Value value={value} />
            </dd>
          </div>
        )}
      </Some>
    </dl>
  );
}

export function Pager({ page, size, total }: { page: number; size: number; total: number }) {
  if (total <= size && page === 0) return null;
  const last = Math.min(total, (page + 1) * size);
  return (
    <nav class="row pager" aria-label="Pages">
      {page > 0 && <a href={here({ page: String(page - 1) })}>Newer</a>}
      <span class="hint">
        {Math.min(last, page * size + 1)}–{last} of {total.toLocaleString("en")}
      </span>
      {last < total && <a href={here({ page: String(page + 1) })}>Older</a>}
    </nav>
  );
}

/** A form's submit handler, which is given its fields and the button that was pressed. */
export function submitted(handle: (fields: Record<string, string>, form: HTMLFormElement) => void) {
  return (event: SubmitEvent) => {
    event.preventDefault();
    const form = event.currentTarget as HTMLFormElement;
    handle(Object.fromEntries(new FormData(form, event.submitter)) as Record<string, string>, form);
  };
}
