import { post, request } from "./api";
import { parse } from "./json";
import type { Replayed } from "./types";

const nodeUrl = (graph: string, node: string) =>
  `/osier/graphs/${encodeURIComponent(graph)}/nodes/${encodeURIComponent(node)}`;

export const versionsPath = (graph: string, node: string) => `${nodeUrl(graph, node)}/versions`;

function upload(path: string, body: File): Promise<Response> {
  const query = body.name.endsWith(".wasm") ? "" : `?script=${encodeURIComponent(body.name)}`;
  return request(path + query, { method: "POST", body });
}

export const swap = (graph: string, node: string, body: File) => upload(versionsPath(graph, node), body);

export const rollBack = (graph: string, node: string, digest: string) =>
  post(`${nodeUrl(graph, node)}/roll-back`, { digest });

export async function dryRun(graph: string, node: string, body: File): Promise<Replayed[]> {
  const response = await upload(`${nodeUrl(graph, node)}/dry-run`, body);
  return parse(await response.text()) as Replayed[];
}
