import { GraphMap } from "../parts/GraphMap";
import { RunForm } from "../parts/RunForm";
import { href, type Route } from "../route";
import type { Graph } from "../types";

export function NewRun({ graph, route }: { graph: Graph; route: Route }) {
  return (
    <>
      <h1>{graph.name}</h1>
      <div class="split">
        <GraphMap graph={graph} route={route} link={(node) => href({ graph: graph.name, view: "plugins", node })} />
        <section class="card">
          <RunForm graph={graph} />
        </section>
      </div>
    </>
  );
}
