import { useState } from "preact/hooks";
import { useAction } from "../api";
import { jsonOrText, parseField } from "../json";
import { go, href } from "../route";
import { startRun } from "../runs";
import type { Graph, Key } from "../types";
import { Problem, submitted } from "./basics";

/** Starts a run on a new thread or, given `thread`, on that one. */
export function RunForm({ graph, thread }: { graph: Graph; thread?: string }) {
  const [asJson, setAsJson] = useState(false);
  const action = useAction();
  const keys = graph.keys.filter((key) => key.is_input);
  const start = (fields: Record<string, string>) =>
    action.run(async () => {
      const filled = keys.flatMap((key) => {
        const text = fields[`key:${key.name}`];
        return text ? [[key.name, read(key, text)]] : [];
      });
      const input = asJson ? parseField("The input", fields.input || "{}") : Object.fromEntries(filled);
      const context = fields.context ? parseField("The context", fields.context) : undefined;
      const target = { graph: graph.name, thread: thread ?? (fields.thread?.trim() || undefined) };
      const started = await startRun(target, input, context);
      go(href({ graph: graph.name, thread: started }));
    });
  return (
    <form class="stack" onSubmit={submitted(start)}>
      <div class="row spread">
        <h2>{thread ? "Run again on this thread" : "New run"}</h2>
        <button type="button" class="link" onClick={() => setAsJson(!asJson)}>
          {asJson ? "Use the form" : "Use JSON"}
        </button>
      </div>
      {asJson ? (
        <label>
          Input <span class="hint">JSON</span>
          <textarea name="input" class="code" rows={8} placeholder="{}" />
        </label>
      ) : (
        keys.map((key) => <Field key={key.name} of={key} />)
      )}
      <details>
        <summary>Options</summary>
        <div class="stack">
          {!thread && (
            <label>
              Thread <span class="hint">a name; made up if left empty</span>
              <input name="thread" />
            </label>
          )}
          <label>
            Context <span class="hint">JSON</span>
            <textarea name="context" class="code" rows={2} placeholder="{}" />
          </label>
        </div>
      </details>
      <Problem text={action.error} />
      <button type="submit" class="primary" disabled={action.isBusy}>
        {action.isBusy ? "Starting…" : "Start run"}
      </button>
    </form>
  );
}

function Field({ of: key }: { of: Key }) {
  const [name, kind] = [`key:${key.name}`, kindOf(key)];
  const choices = key.schema?.enum ?? (kind === "boolean" ? [true, false] : undefined);
  return (
    <div>
      <label for={name}>
        {key.name} <span class="hint">{key.schema?.description ?? (choices ? "" : kind)}</span>
      </label>
      {choices ? (
        <select id={name} name={name}>
          <option value="">(leave out)</option>
          {choices.map((choice) => (
            <option key={choice} value={JSON.stringify(choice)}>
              {typeof choice === "string" ? choice : JSON.stringify(choice)}
            </option>
          ))}
        </select>
      ) : kind === "number" || kind === "integer" ? (
        <input id={name} name={name} type="number" step={kind === "integer" ? 1 : "any"} />
      ) : (
        <textarea id={name} name={name} rows={kind === "string" || kind === "message" ? 3 : 1} />
      )}
    </div>
  );
}

const REDUCER_KINDS = new Map([
  ...["append", "union"].map((reducer) => [reducer, "array"] as const),
  ...["sum", "min", "max"].map((reducer) => [reducer, "number"] as const),
  ["merge", "object"],
]);

function kindOf({ reducer, schema }: Key): string {
  if (reducer === "messages") return "message";
  return typeof schema?.type === "string" ? schema.type : (REDUCER_KINDS.get(reducer) ?? "JSON or text");
}

function read(key: Key, text: string): unknown {
  const kind = key.schema?.enum ? "choice" : kindOf(key);
  if (kind === "string") return text;
  if (kind === "message") return [{ role: "user", content: text }];
  return kind === "JSON or text" ? jsonOrText(text) : parseField(key.name, text);
}
