import { useMemo } from "preact/hooks";
import { nodePath } from "../format";
import { here, type Route } from "../route";
import { edgeId, type Progress } from "../thread/branch";
import type { Graph } from "../types";
import { type Box, type Layout, layOut, NODE_HEIGHT } from "./layout";

const MARKS = { done: "✓", running: "●", paused: "‖", failed: "✕", cancelled: "–" };

interface Props {
  graph: Graph;
  route: Route;
  progress?: Progress;
  /** Where picking a node leads. */
  link(node: string): string;
}

export function GraphMap({ graph, route, progress, link }: Props) {
  const open = useMemo(() => route.open?.split("\n") ?? [], [route.open]);
  const layout = useMemo(() => layOut(graph, open), [graph, open]);
  const { width, height } = layout;

  function drawBox({ id, x, y, width, height, label, node, inner }: Box, path: string[]) {
    const name = node ? nodePath(path, node.name) : "";
    const status = progress?.nodes.get(name);
    const toggled = inner ? open.filter((other) => other !== name) : [...open, name];
    const words = [name, node?.is_join && "join", node?.inner && (inner ? "open subgraph" : "subgraph"), status];
    return (
      <g key={id} transform={`translate(${x},${y})`}>
        {node ? (
          <a
            class={`node ${status ?? ""} ${inner ? "open" : ""}`}
            href={node.inner ? here({ open: toggled.join("\n") }) : link(name)}
            aria-label={words.filter(Boolean).join(", ")}
          >
            <title>{node.run}</title>
            <rect width={width} height={height} rx={node.is_join ? 17 : 7} />
            <text x={width / 2} y={NODE_HEIGHT / 2}>
              {status && <tspan class="mark">{MARKS[status]} </tspan>}
              {label}
              {node.inner && (inner ? " ▾" : " ▸")}
            </text>
          </a>
        ) : (
          <g class="terminal">
            <rect width={width} height={height} rx={11} />
            <text x={width / 2} y={height / 2}>
              {label}
            </text>
          </g>
        )}
        {inner && <g transform={`translate(${(width - inner.width) / 2},${NODE_HEIGHT})`}>{draw(inner)}</g>}
      </g>
    );
  }

  function draw({ boxes, lines, path }: Layout) {
    const edges = lines.map(({ edge, label, curve, middle }) => {
      const kind = progress?.edges.has(edgeId(path, edge)) ? "taken" : "untaken";
      return (
        <g key={curve} class={`edge ${kind} ${label ? "conditional" : ""}`}>
          <title>{`${edge.from ?? "start"} → ${edge.to ?? "end"} ${edge.label}`.trim()}</title>
          <path d={curve} marker-end={`url(#${kind})`} />
          <text {...middle}>{label}</text>
        </g>
      );
    });
    return [...edges, ...boxes.map((box) => drawBox(box, path))];
  }

  return (
    <section class="card map" aria-label="Graph">
      <svg viewBox={`0 0 ${width} ${height}`} style={{ maxWidth: `${width}px`, minWidth: `${width * 0.6}px` }}>
        <title>{graph.name}</title>
        {["taken", "untaken"].map((id) => (
          <marker
            key={id}
            id={id}
            markerUnits="userSpaceOnUse"
            markerWidth="8"
            markerHeight="8"
            refX="7"
            refY="4"
            orient="auto"
          >
            <path d="M0,0L8,4L0,8z" />
          </marker>
        ))}
        {draw(layout)}
      </svg>
    </section>
  );
}
