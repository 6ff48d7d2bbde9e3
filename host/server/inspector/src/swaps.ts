import { post, request } from "./api";
import { parse } from "./json";
import type { Replayed } from "./types";

const nodeUrl = (graph: string, node: string) =>
  `/osier/graphs/${encodeURIComponent(graph)}/nodes/${encodeURIComponent(node)}`;

export const versionsPath = (graph: string, node: string) => `${nodeUrl(graph, node)}/versions`;

export const swap = (graph: string, node: string, body: File) =>
  request(versionsPath(graph, node), { method: "POST", body });

export const rollBack = (graph: string, node: string, digest: string) =>
  post(`${nodeUrl(graph, node)}/roll-back`, { digest });

export async function dryRun(graph: string, node: string, body: File): Promise<Replayed[]> {
  const response = await request(`${nodeUrl(graph, node)}/dry-run`, { method: "POST", body });
  return parse(await response.text()) as Replayed[];
}
