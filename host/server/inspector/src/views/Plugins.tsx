import { useState } from "preact/hooks";
import { useAction, useLoad } from "../api";
import { count, moment, nodePath } from "../format";
import { Badge, Digest, Loaded, Problem } from "../parts/basics";
import { Diff } from "../parts/Diff";
import { here, href, type Route } from "../route";
import { dryRun, rollBack, swap, versionsPath } from "../swaps";
import type { Graph, GraphNode, Replayed, Version } from "../types";

function pluginNodes(graph: Graph, path: string[] = []): [string, GraphNode][] {
  return graph.nodes.flatMap((node) =>
    node.inner ? pluginNodes(node.inner, [...path, node.name]) : [[nodePath(path, node.name), node]],
  );
}

export function Plugins({ graph, route }: { graph: Graph; route: Route }) {
  const nodes = pluginNodes(graph);
  const picked = nodes.find(([name]) => !route.node || name === route.node);
  return (
    <>
      <h1>Plugins</h1>
      <div class="split">
        <nav class="card picks" aria-label="Nodes">
          {nodes.map(([name, node]) => (
            <a key={name} href={here({ node: name })} aria-current={name === picked?.[0]}>
              {name} <code class="hint">{node.run}</code>
            </a>
          ))}
        </nav>
        {picked ? (
          <Plugin key={picked[0]} graph={graph.name} name={picked[0]} node={picked[1]} />
        ) : (
          <p class="card empty">The graph has no node called “{route.node}”.</p>
        )}
      </div>
    </>
  );
}

function Plugin({ graph, name, node }: { graph: string; name: string; node: GraphNode }) {
  const versions = useLoad<Version[]>(versionsPath(graph, name), 5000);
  const [file, setFile] = useState<File>();
  const [replayed, setReplayed] = useState<Replayed[]>();
  const action = useAction();
  const pick = (file?: File) => {
    setFile(file);
    setReplayed(undefined);
  };
  return (
    <section class="card stack">
      <h2>{name}</h2>
      <h3>Grants</h3>
      <dl class="entries short">
        {node.grants.map(([heading, entries]) => (
          <div key={heading}>
            <dt>{heading}</dt>
            <dd>{entries.join(", ") || <span class="hint">none</span>}</dd>
          </div>
        ))}
      </dl>
      <h3>Versions</h3>
      <Loaded from={versions}>
        {(versions) => (
          <ul class="versions" aria-label="Versions">
            {versions.toReversed().map(({ digest, uploaded, active, revoked }) => (
              <li key={`${digest} ${uploaded}`} class="row">
                <Digest digest={digest} />
                <span class="hint grow">{uploaded ? `uploaded ${moment(uploaded)}` : "from the graph file"}</span>
                {active || revoked ? (
                  <Badge status={revoked ? "revoked" : "serving"} />
                ) : (
                  <button
                    type="button"
                    disabled={action.isBusy}
                    onClick={() => action.run(() => rollBack(graph, name, digest))}
                  >
                    Roll back to this
                  </button>
                )}
              </li>
            ))}
          </ul>
        )}
      </Loaded>
      <h3>Swap</h3>
      <label>
        Component or script <span class="hint">one file, which gets the grants above and no others</span>
        <input
          type="file"
          accept=".wasm,.js,.mjs,.ts,.mts,.py"
          onChange={(event) => pick(event.currentTarget.files?.[0])}
        />
      </label>
      <fieldset class="row" disabled={!file || action.isBusy}>
        <button type="button" onClick={() => file && action.run(() => dryRun(graph, name, file).then(setReplayed))}>
          Dry run
        </button>
        <button type="button" class="primary" onClick={() => file && action.run(() => swap(graph, name, file))}>
          Swap
        </button>
        {action.isBusy && <output class="hint">Working…</output>}
      </fieldset>
      <Problem text={action.error} />
      {replayed && <DryRun graph={graph} replayed={replayed} />}
    </section>
  );
}

function DryRun({ graph, replayed }: { graph: string; replayed: Replayed[] }) {
  const differing = replayed.filter((task) => task.differs);
  return (
    <section class="stack" aria-label="Dry run">
      <p>
        {replayed.length === 0
          ? "This node has no recorded tasks to replay yet."
          : `${differing.length} of ${count(replayed.length, "recorded task")} would differ.`}
      </p>
      {differing.map(({ thread, checkpoint, step, recorded, delta, error }) => (
        <div key={`${thread} ${checkpoint}`} class="stack">
          <a href={href({ graph, thread, at: checkpoint, tab: "checkpoints" })}>
            {thread}, step {step}
          </a>
          {delta ? <Diff before={recorded} after={delta} /> : <Problem text={error?.message} />}
        </div>
      ))}
    </section>
  );
}
