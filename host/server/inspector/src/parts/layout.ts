// Where a graph's nodes and edges go. An open subgraph is laid out first, and is then one large node of its parent.

import dagre from "@dagrejs/dagre";
import { clip, nodePath } from "../format";
import type { Edge, Graph, GraphNode } from "../types";

export const NODE_HEIGHT = 34;

interface Point {
  x: number;
  y: number;
}

interface Size {
  width: number;
  height: number;
}

export interface Box extends Point, Size {
  id: string;
  label: string;
  /** Missing for the start and the end. */
  node?: GraphNode;
  inner?: Layout;
}

export interface Layout extends Size {
  path: string[];
  boxes: Box[];
  lines: { edge: Edge; label: string; curve: string; middle: Point }[];
}

export function layOut(graph: Graph, open: string[], path: string[] = []): Layout {
  const sheet = new dagre.graphlib.Graph({ multigraph: true });
  sheet.setGraph({ nodesep: 28, edgesep: 36, ranksep: 28, marginx: 12, marginy: 10 });
  // Ids are made up, since a node may have any name.
  const ids = new Map(graph.nodes.map((node, place) => [node.name, `n${place}`]));
  const ends = graph.edges.some((edge) => edge.to === null) ? ["start", "end"] : ["start"];
  const boxes = [
    ...ends.map((id) => ({ id, label: id, width: 52, height: 22 })),
    ...graph.nodes.map((node, place) => {
      const isOpen = open.includes(nodePath(path, node.name));
      const inner = node.inner && isOpen ? layOut(node.inner, open, [...path, node.name]) : undefined;
      const label = clip(node.name, 28);
      const width = Math.max(104, label.length * 8 + 52, inner?.width ?? 0);
      return { id: `n${place}`, label, node, inner, width, height: NODE_HEIGHT + (inner?.height ?? 0) };
    }),
  ];
  for (const { id, width, height } of boxes) sheet.setNode(id, { width, height });
  const links = graph.edges.map((edge, place) => {
    const link = { v: ids.get(edge.from ?? "") ?? "start", w: ids.get(edge.to ?? "") ?? "end", name: `e${place}` };
    const label = clip(edge.label.replaceAll("state.", ""), 24);
    sheet.setEdge(link, label ? { width: label.length * 7, height: 14, labelpos: "c" } : {});
    return { edge, label, link };
  });
  dagre.layout(sheet);

  const placed = boxes.map((box): Box => {
    const { x = 0, y = 0 } = sheet.node(box.id);
    return { ...box, x: x - box.width / 2, y: y - box.height / 2 };
  });
  const lines = links.map(({ edge, label, link }) => {
    const { points = [], x = 0, y = 0 } = sheet.edge(link);
    const looped = link.v === link.w ? placed.find((box) => box.id === link.v) : undefined;
    if (!looped) return { edge, label, curve: curve(points), middle: { x, y } };
    const [side, level] = [looped.x + looped.width, looped.y + looped.height / 2];
    const middle = { x: side + 28 + label.length * 3.1, y: level };
    return { edge, label, curve: `M${side},${level - 9}c30,-14 30,32 0,18`, middle };
  });
  const { width = 0, height = 0 } = sheet.graph();
  const reach = lines.map(({ middle, label }) => middle.x + label.length * 3.1 + 8);
  return { path, boxes: placed, lines, width: Math.max(width, ...reach), height };
}

/** A line through `points` with its corners rounded. */
function curve(points: Point[]): string {
  const pieces = points.map(({ x, y }, place) => {
    const next = points[place + 1];
    if (place === 0) return `M${x},${y}`;
    if (!next) return `L${x},${y}`;
    return `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}`;
  });
  return pieces.join("");
}
