import { useMemo } from "preact/hooks";
import { useAction } from "../api";
import { clip, moment, nodePath, writer } from "../format";
import { parseField } from "../json";
import { Badge, Loaded, Problem, submitted } from "../parts/basics";
import { Diff } from "../parts/Diff";
import { go, here, type Route } from "../route";
import { edit, resume, type Target, useStateAt } from "../runs";
import type { Step, Steps, Values } from "../types";

const ROW = 30;
const LANE = 14;

/** Gives each checkpoint a row, newest first, and a lane that it shares with its latest child. */
function arrange(steps: Step[]) {
  const awaited: (string | null)[] = [];
  const rows = steps.toReversed().map((step, row) => {
    const lane = [awaited.indexOf(step.checkpoint), awaited.indexOf(null), awaited.length].find((at) => at >= 0) ?? 0;
    for (const [other, label] of awaited.entries()) if (label === step.checkpoint) awaited[other] = null;
    awaited[lane] = step.parent ?? step.outer;
    return { step, x: 8 + lane * LANE, y: (row + 0.5) * ROW };
  });
  const places = new Map(rows.map((row) => [row.step.checkpoint, row]));
  const lines = rows.map(({ step, x, y }) => {
    const parent = places.get(step.parent ?? step.outer ?? "");
    if (!parent) return step.parent ? `M${x},${y}V${rows.length * ROW}` : "";
    return `M${x},${y}V${parent.y - ROW / 2}Q${x},${parent.y} ${parent.x},${parent.y}`;
  });
  return { rows, lines: lines.join(""), width: 4 + awaited.length * LANE };
}

function title({ cause, writes, path }: Step): string {
  const names = new Set(writes.map(({ node }) => nodePath(path, writer(node))));
  return clip([...names].join(", ") || nodePath(path, cause), 80);
}

export function Checkpoints({ target, page, route }: { target: Target; page: Steps; route: Route }) {
  const { rows, lines, width } = useMemo(() => arrange(page.steps), [page]);
  const at = route.at ?? page.head;
  const picked = page.steps.find((step) => step.checkpoint === at);
  const parents = new Set(page.steps.map((step) => step.parent));
  return (
    <>
      <div class="tree">
        <svg width={width} height={rows.length * ROW} aria-hidden="true">
          <path d={lines} />
          {rows.map(({ step, x, y }) => (
            <circle key={step.checkpoint} cx={x} cy={y} r={4} class={step === picked ? "picked" : ""} />
          ))}
        </svg>
        <ol aria-label="Checkpoints">
          {rows.map(({ step }) => (
            <li key={step.checkpoint} aria-current={step === picked}>
              <a class="grow" href={here({ at: step.checkpoint, task: undefined })} title={moment(step.time)}>
                <span class="hint">{step.step}</span> {title(step)}
              </a>
              {step.checkpoint === page.head ? (
                <Badge status="current" />
              ) : (
                step.path.length === 0 && !parents.has(step.checkpoint) && <Badge status="branch" />
              )}
              {step.checkpoint === route.versus ? (
                <a href={here({ versus: undefined })}>stop comparing</a>
              ) : (
                step !== picked && (
                  <a class="hint" href={here({ versus: step.checkpoint })}>
                    compare
                  </a>
                )
              )}
            </li>
          ))}
        </ol>
      </div>
      <Comparison target={target} at={at} versus={route.versus} parent={picked?.parent} />
      {picked && <Fork key={at} target={target} step={picked} isHead={at === page.head} />}
    </>
  );
}

function Comparison({
  target,
  at,
  versus,
  parent,
}: {
  target: Target;
  at: string;
  versus?: string;
  parent?: string | null;
}) {
  const other = versus ?? parent;
  const [before, after] = [useStateAt(target, other), useStateAt(target, at)];
  return (
    <section class="stack detail" aria-label="Comparison">
      <h3>{versus ? `From checkpoint ${versus} to ${at}` : `What checkpoint ${at} changed`}</h3>
      <Loaded<{ state: Values }> from={other ? before : { data: { state: {} } }}>
        {(old) => <Loaded from={after}>{(now) => <Diff before={old.state} after={now.state} />}</Loaded>}
      </Loaded>
    </section>
  );
}

function Fork({ target, step, isHead }: { target: Target; step: Step; isHead: boolean }) {
  const action = useAction();
  const fork = (fields: Record<string, string>) =>
    action.run(async () => {
      const delta = fields.delta?.trim();
      if (delta) await edit(target, parseField("The delta", delta), step.checkpoint);
      else if (!fields.run) throw new Error("Give a delta to edit the state with.");
      if (fields.run) await resume(target, delta ? undefined : step.checkpoint);
      go(here({ at: undefined, task: undefined, versus: undefined }));
    });
  return (
    <form class="stack detail" onSubmit={submitted(fork)}>
      <label>
        Delta{" "}
        <span class="hint">goes through the reducers{isHead ? "" : ", on a new branch from this checkpoint"}</span>
        <textarea name="delta" class="code" rows={2} placeholder='{"key": "value"}' />
      </label>
      <fieldset class="row" disabled={action.isBusy}>
        {step.next.length > 0 && (
          <button type="submit" name="run" value="yes" class="primary">
            {isHead ? "Edit and run" : "Fork and run"}
          </button>
        )}
        <button type="submit">{isHead ? "Edit" : "Fork with this edit"}</button>
        <span class="hint">{step.next.length > 0 && `next: ${[...new Set(step.next)].join(", ")}`}</span>
      </fieldset>
      <Problem text={action.error} />
    </form>
  );
}
