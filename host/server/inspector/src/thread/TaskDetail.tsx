import { useMemo } from "preact/hooks";
import { count, duration, moment } from "../format";
import { own } from "../json";
import { Badge, Digest, Entries, Loaded, Problem, Value } from "../parts/basics";
import { Diff } from "../parts/Diff";
import { href } from "../route";
import { type Target, useStateAt } from "../runs";
import type { Task } from "./branch";

export function TaskDetail({ target, task }: { target: Target; task: Task }) {
  const { name, label, step, status, start, end, plugin, usage, error, delta, trace, call } = task;
  const { reads = [], calls = [], log = [], omitted, cached } = trace ?? {};
  const [before, after] = [useStateAt(target, task.from), useStateAt(target, task.to)];
  const written = useMemo(() => Object.keys(delta ?? {}), [delta]);
  return (
    <section class="stack detail" aria-label="Task">
      <div class="row">
        <h2>{label}</h2>
        <Badge status={status} />
        {cached && <Badge status="cached" />}
        <span class="hint grow">
          step {step} · {moment(start)}
          {end !== undefined && ` · ${duration(end - start)}`}
          {usage && ` · ${usage.input_tokens} tokens in, ${usage.output_tokens} out`}
        </span>
        {plugin && (
          <a href={href({ graph: target.graph, view: "plugins", node: name })}>
            plugin <Digest digest={plugin} />
          </a>
        )}
      </div>
      <Problem text={error?.message} />
      {call && (
        <section aria-label="Call">
          <h3>Called by {call.caller}</h3>
          <Entries of={error ? { input: call.input } : { input: call.input, result: call.result }} />
        </section>
      )}
      {reads.length > 0 && task.from && (
        <section aria-label="Read">
          <h3>Read</h3>
          <Loaded from={before}>
            {({ state }) =>
              reads.map(([key, part]) => (
                <details key={key}>
                  <summary>
                    <code>{key}</code> {part}
                  </summary>
                  <Value value={own(state, key)} />
                </details>
              ))
            }
          </Loaded>
        </section>
      )}
      {calls.length > 0 && (
        <section aria-label="Outside calls">
          <h3>Outside calls</h3>
          {calls.map(({ what, at, replayed }) => (
            <p key={at} class="row">
              <code class="grow">{what}</code>
              <span class="hint">at {duration(at / 1000)}</span>
              <Badge status={replayed ? "replayed" : "live"} />
            </p>
          ))}
        </section>
      )}
      {log.length > 0 && (
        <section aria-label="Log">
          <h3>Log</h3>
          <pre class="value">{log.join("\n")}</pre>
        </section>
      )}
      {omitted && <p class="hint">{count(omitted, "earlier log line")} or later calls were not kept.</p>}
      {delta && (
        <section aria-label="Delta">
          <h3>Delta</h3>
          {written.length > 0 ? <Entries of={delta} /> : <p class="hint">It wrote nothing.</p>}
        </section>
      )}
      {written.length > 0 && task.from && task.to && (
        <section aria-label="Change">
          <h3>How its step changed those keys</h3>
          <Loaded from={before}>
            {(old) => (
              <Loaded from={after}>{(now) => <Diff before={old.state} after={now.state} only={written} />}</Loaded>
            )}
          </Loaded>
        </section>
      )}
    </section>
  );
}
