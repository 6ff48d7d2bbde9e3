/** The node's `calls`, as functions. The host has chosen their names. */

import type { Ctx, Json, McpResult } from "osier";
import { runAsync } from "./coroutines";

export interface Functions {
  /** By node. */
  functions: Record<string, { name: string }>;
  /** The name of each MCP server's object. */
  servers: Record<string, string>;
}

type Caller = Pick<Ctx, "capability">;
type Tool = (input?: Json) => Promise<unknown>;

/** A tool failed, was given bad arguments, or was declined. */
class ToolError extends Error {
  override name = "ToolError";
}

function tool(call: (input: Json) => Promise<unknown>): Tool {
  return (input = {}) => {
    // Made now, so that its stack has the line that made the call.
    const failure = new ToolError();
    function* body() {
      try {
        return (yield call(input)) as unknown;
      } catch (error) {
        throw Object.assign(failure, { message: (error as Error).message });
      }
    }
    return runAsync(body as () => Generator, undefined, []);
  };
}

function mcpValue({ content = [], structuredContent, isError }: McpResult): unknown {
  const texts = content.filter((part) => part.type === "text").map((part) => part.text);
  if (isError) throw new Error(texts.join("\n"));
  return structuredContent ?? (texts.length === content.length ? texts.join("\n") : content);
}

async function toolsOf(ctx: Caller, server: string): Promise<Record<string, Tool>> {
  const listed = await ctx.capability("mcp.tools", { server, language: "javascript" });
  const tools: Record<string, Tool> = {};
  for (const it of listed as { name: string; function: { name: string } }[]) {
    const call = (input: Json) => ctx.capability("mcp", { server, tool: it.name, arguments: input });
    tools[it.function.name] = tool(async (input) => mcpValue((await call(input)) as unknown as McpResult));
  }
  return tools;
}

/** Only the servers that `code` names are asked for their tools. */
export async function globalsFor(ctx: Caller, { functions, servers }: Functions, code: string): Promise<object> {
  const globals: Record<string, unknown> = { ToolError };
  for (const [node, { name }] of Object.entries(functions)) {
    globals[name] = tool((input) => ctx.capability("call", { node, input }));
  }
  for (const [server, name] of Object.entries(servers)) {
    if (code.includes(name)) globals[name] = await toolsOf(ctx, server);
  }
  return globals;
}
