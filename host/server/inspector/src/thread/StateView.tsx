import { endpoint, useLoad } from "../api";
import { count, writer } from "../format";
import { own } from "../json";
import { Digest, Loaded, Some, Value } from "../parts/basics";
import { here } from "../route";
import type { Target } from "../runs";
import type { Explained, Graph, Values } from "../types";

interface Props {
  graph: Graph;
  target: Target;
  state: Values;
  picked?: string;
  head: string;
}

export function StateView({ graph, target, state, picked, head }: Props) {
  const reducers = new Map(graph.keys.map((key) => [key.name, key.reducer]));
  return (
    <>
      <p class="hint">Pick a key to see why it holds its value.</p>
      <dl class="entries ruled">
        {[...new Set([...reducers.keys(), ...Object.keys(state)])].map((key) => (
          <div key={key}>
            <dt>
              <a href={here({ key: key === picked ? undefined : key })} aria-expanded={key === picked}>
                {key}
              </a>
              <span class="hint">{reducers.get(key)}</span>
            </dt>
            <dd class="stack">
              <Value value={own(state, key)} />
              {key === picked && <Why target={target} name={key} head={head} />}
            </dd>
          </div>
        ))}
      </dl>
    </>
  );
}

function Why({ target, name, head }: { target: Target; name: string; head: string }) {
  const path = endpoint("explain", { ...target, key: name });
  const explained = useLoad<{ total: number; writes: Explained[] }>(`${path}#${head}`, undefined, path);
  return (
    <section class="why stack" aria-label={`Why ${name}`}>
      <Loaded from={explained}>
        {({ total, writes }) => (
          <>
            <h3>
              {total === 0
                ? "Nothing has written this key"
                : `${count(total, "write")} on the current branch, latest first`}
              {total > writes.length && `; osier explain lists those past the first ${writes.length}`}
            </h3>
            <Some of={writes} step={20}>
              {(write) => <Write write={write} />}
            </Some>
          </>
        )}
      </Loaded>
    </section>
  );
}

function Write({ write }: { write: Explained }) {
  const { node, step, checkpoint, plugin, action, reducer, added, replaced, dropped } = write;
  const effects = Object.entries({ added, replaced, dropped }).filter(([, items]) => items.length > 0);
  const verbs = effects.map(([verb, items]) =>
    reducer === "replace" ? `${verb === "added" ? "set" : verb} it` : `${verb} ${items.length}`,
  );
  const changes = [
    ...dropped.map((value) => ({ tone: "removed", value })),
    ...replaced.flatMap((pair) => [
      { tone: "removed", value: pair.old },
      { tone: "added", value: pair.new },
    ]),
    ...added.map((value) => ({ tone: "added", value })),
  ];
  return (
    <article>
      <p class="row">
        <span class="grow">
          <strong>{writer(node)}</strong> {verbs.join(", ") || "changed nothing"}
          {action !== "reduce" && ` (${action})`}
        </span>
        {plugin && <Digest digest={plugin} />}
        {checkpoint ? <a href={here({ at: checkpoint, tab: "checkpoints" })}>step {step}</a> : `step ${step}`}
      </p>
      <Some of={changes} step={6}>
        {(change) => <Value {...change} />}
      </Some>
    </article>
  );
}
