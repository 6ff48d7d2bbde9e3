/** The tools of MCP servers, as a model is offered them and is told their results. */

import type { Ctx, Json, Message, ToolCall } from "osier";
import { stringify } from "../js/src/json";
import { argumentsOf, BAD_ARGUMENTS, type Tool } from "./tool-calls";
import { isObject, type JsonObject } from "./values";

/** A tool, by its server's name in the graph file and its own name on that server. */
export type McpTarget = { server: string; tool: string };

type Part = { type: "text"; text: string } | { type: string; base64: string; mime_type: string };

/** The input with which an agent sends itself a call, so that each is a task of its own. */
const MCP_CALL = "__mcp__";
const LONGEST_NAME = 64;

/** The tools of `servers`, under names that models accept and that are not `taken`. */
export async function mcpTools(ctx: Ctx, servers: readonly string[], taken: readonly string[]): Promise<Tool[]> {
  const lists = await Promise.all(servers.map((server) => ctx.mcpTools(server)));
  const listed = lists.flatMap((tools, index) => tools.map((tool) => ({ ...tool, server: servers[index] })));
  const uses = new Map<string, number>();
  for (const name of [...taken, ...listed.map(({ name }) => validName(name))])
    uses.set(name, (uses.get(name) ?? 0) + 1);

  // A name that two tools would share goes to neither, so no server can take over the calls that are meant for another.
  const used = new Set(uses.keys());
  return listed.map(({ server, name: tool, description = "", inputSchema }) => {
    let name = validName(tool);
    if (uses.get(name) !== 1) {
      const qualified = validName(`${server}__${tool}`);
      name = qualified;
      for (let count = 2; used.has(name); count++) name = `${qualified.slice(0, LONGEST_NAME - 8)}_${count}`;
      used.add(name);
    }
    // Some endpoints refuse an object's schema that has no `properties`.
    const schema = { type: "object", properties: {}, ...(inputSchema as JsonObject) };
    // The host asks for any approval as the call is made.
    return { name, description, schema, approve: false, mcp: { server, tool } };
  });
}

/** A tool that runs programs, with the tools of its MCP servers added to the functions in its description. */
export async function withSignatures(ctx: Ctx, tool: Tool): Promise<Tool> {
  if (!tool.program) return tool;
  const { language, servers } = tool.program;
  const lists = await Promise.all(servers.map((server) => ctx.capability("mcp.tools", { server, language })));
  const signatures = (lists as { function: { signature: string } }[][]).flat().map((it) => it.function.signature);
  return { ...tool, description: [tool.description, ...signatures].join("\n\n") };
}

export function sendMcpCall(ctx: Ctx, node: string, target: McpTarget, call: ToolCall): void {
  ctx.send(node, { [MCP_CALL]: { target, call } });
}

/** What `sendMcpCall` sent to this task, if it did. */
export function sentMcpCall(ctx: Ctx): { target: McpTarget; call: ToolCall } | undefined {
  const sent = isObject(ctx.input) ? ctx.input[MCP_CALL] : undefined;
  return isObject(sent) ? (sent as unknown as { target: McpTarget; call: ToolCall }) : undefined;
}

/** Makes a model's call, and returns the message that tells it the result, or why there is none. */
export async function callMcp(ctx: Ctx, { server, tool }: McpTarget, call: ToolCall): Promise<Message> {
  const message = { role: "tool", tool_call_id: call.id, name: call.function.name };
  const args = argumentsOf(call);
  if (args === undefined) return { ...message, content: BAD_ARGUMENTS, status: "error" };
  try {
    const result = (await ctx.mcp(server, tool, args)) as unknown as JsonObject;
    return { ...message, content: contentOf(result), ...(result.isError === true && { status: "error" }) } as Message;
  } catch (error) {
    // The other lines are the server's own log, which is for a person.
    const [cause] = (error as Error).message.split("\n");
    const content = cause.startsWith("A person declined") ? cause : `The tool failed: ${cause}`;
    return { ...message, content, status: "error" };
  }
}

function validName(name: string): string {
  const plain = name.replace(/[^A-Za-z0-9_-]/g, "_");
  return (/^[A-Za-z_]/.test(plain) ? plain : `_${plain}`).slice(0, LONGEST_NAME);
}

/** Text, or a list of parts if there is an image or a file. */
function contentOf(result: JsonObject): string | Part[] {
  // A person who answers a pause about a lost outcome may give any value as the result.
  if (!isObject(result) || !Array.isArray(result.content))
    return typeof result === "string" ? result : stringify(result);
  const parts = result.content.map(partOf);
  // A server should repeat its structured result as text, and then the model needs only that.
  const hasText = result.content.some((block) => isObject(block) && block.type === "text");
  if (result.structuredContent !== undefined && !hasText) parts.push(text(stringify(result.structuredContent)));
  return parts.every((part) => "text" in part) ? parts.map((part) => part.text).join("\n") : parts;
}

function partOf(block: Json): Part {
  if (!isObject(block)) return text(stringify(block));
  const { type, resource } = block;
  if (type === "text") return text(`${block.text}`);
  if (type === "image" || type === "audio") return { type, base64: `${block.data}`, mime_type: `${block.mimeType}` };
  if (type !== "resource" || !isObject(resource)) return text(stringify(block));
  if (typeof resource.text === "string") return text(`${resource.uri}:\n${resource.text}`);
  return { type: "file", base64: `${resource.blob}`, mime_type: `${resource.mimeType ?? "application/octet-stream"}` };
}

function text(text: string): Part {
  return { type: "text", text };
}
