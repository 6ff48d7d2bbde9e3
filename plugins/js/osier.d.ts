/**
 * Types for Osier nodes: `import type { Ctx } from "osier"`.
 *
 * A node is an exported function `(state, ctx) => delta`, which may be async.
 */

/** A JSON value. Integers past 2^53 are `bigint`. */
export type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

/** `T`, read-only at every depth, as all of state is. */
export type Frozen<T> = T extends object ? { readonly [K in keyof T]: Frozen<T[K]> } : T;

/** A write that bypasses the key's reducer. */
export interface Overwrite<T> {
  __overwrite__: T;
}

/** What a node returns: a write for each key that it changes. */
export type Delta<State> = { [K in keyof State]?: Frozen<State[K]> | Overwrite<Frozen<State[K]>> };

/** A node over `State`. Returning nothing is an empty delta. */
export type Node<State, C = Ctx> = (
  state: Frozen<State>,
  ctx: C,
) => Delta<State> | undefined | Promise<Delta<State> | undefined>;

/** Folds a write into a key's value, which is `undefined` while unset. It may change `current` in place. */
export type Reducer<Value, Write = Value> = (current: Value | undefined, write: Write) => Value;

export interface Message {
  role: string;
  /** A reply's is always text. To send images and files, see `ChatMessage`. */
  content: string | null;
  id?: string;
  tool_calls?: readonly ToolCall[];
  tool_call_id?: string;
  /** Why the model stopped, such as `stop`, `tool_calls` or `length`. A reply from `ctx.chat` always has it. */
  finish_reason?: string;
  /** The model that answered, if the endpoint named it. */
  model_name?: string;
  /** The tokens that a reply took, if the endpoint counted them. */
  usage?: Usage;
  /** What the model showed of its reasoning. */
  reasoning?: string;
  /** Images and files that the model made. */
  attachments?: readonly ContentPart[];
  /** What the endpoint needs back with this message. Store it unchanged. No other endpoint is sent it. */
  provider_data?: unknown;
  [field: string]: unknown;
}

export interface Usage {
  /** Includes the tokens that were read from or written to the prompt cache. */
  input_tokens: number;
  /** Includes the reasoning tokens. */
  output_tokens: number;
  cached_tokens?: number;
  cache_write_tokens?: number;
  reasoning_tokens?: number;
}

/** Such as `{type: "text", text}`, `{type: "image", url}` or `{type: "file", mime_type, base64, filename}`. */
export interface ContentPart {
  type: string;
  [field: string]: unknown;
}

/** A message to send, whose content may be a list of parts. */
export type ChatMessage = Frozen<Message> | { role: string; content: readonly ContentPart[]; [field: string]: unknown };

/** What `ctx.chat` and `ctx.embed` reject with when the endpoint fails. */
export interface ModelError extends Error {
  /** The HTTP status, if the endpoint refused the request. */
  status?: number;
  /** Such as `context_length_exceeded` or `invalid_output`. */
  code: string;
}

export interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

export interface HttpRequest {
  url: string | { href: string };
  /** GET by default. */
  method?: string;
  headers?: Record<string, string>;
  /** A string, `Uint8Array` or `ArrayBuffer` is sent as it is, `URLSearchParams` as a form, and anything else as JSON. */
  body?: unknown;
}

export interface HttpResponse {
  status: number;
  /** Names are in lower case. The values of a repeated header are joined with commas, and cookies with newlines. */
  headers: Record<string, string>;
  /** The body as text. Reading it throws if the body is not text. */
  body: string;
  /** The exact bytes of the body. */
  bytes(): Uint8Array;
  /** Each value of a header, such as `set-cookie`, in the order received. */
  headerValues(name: string): string[];
}

/** Stands for the messages in a state key, which the host then sends without passing them through the node. */
export interface StoredMessages {
  stored: string;
  /** How many of the latest. All by default. */
  last?: number;
}

export interface ChatRequest {
  messages: readonly (ChatMessage | StoredMessages)[];
  /** A name from the graph's `[models]`. */
  model?: string;
  tools?: readonly unknown[];
  /** A JSON Schema for the reply's content. */
  schema?: unknown;
  /** How many times a reply that misses `schema` is asked for again. 2 by default. */
  schema_retries?: number;
  /** With `false`, the client is sent none of the reply's tokens. */
  stream?: boolean;
  /** Asks for the prompt to be cached, where the API must be asked. */
  cache?: boolean;
  /** Any other field of the chat completions API, such as `temperature`. */
  [field: string]: unknown;
}

export interface EmbedOptions {
  /** A name from the graph's `[models]`. */
  model?: string;
  dimensions?: number;
}

export interface McpTool {
  name: string;
  description?: string;
  inputSchema: Json;
  outputSchema?: Json;
  /** Whether each call pauses for approval. */
  approve?: boolean;
}

export interface McpResult {
  /** Blocks such as `{ type: "text", text }` and `{ type: "image", data, mimeType }`. */
  content: { type: string; [field: string]: Json }[];
  structuredContent?: Json;
  isError?: boolean;
}

export interface MemoryQuery {
  /** Orders the results by how near they are in meaning to this text. Needs `[memory.index]`. */
  query?: string;
  /** What the keys begin with. */
  prefix?: string;
  /** Fields that the values must have, or conditions on them such as `{ stars: { $gte: 4 } }`. */
  filter?: Record<string, unknown>;
  limit?: number;
  offset?: number;
}

/** `"users/ada"`, or its segments: `["users", "ada"]`. */
export type Namespace = string | readonly string[];

/** Values shared across threads. Needs `allow.memory`. Each call has finished when it returns. */
export interface Memory {
  /** The value, or `null`. */
  get<T = Json>(namespace: Namespace, key: string): T | null;
  /** `ttl` is in seconds. `index` lists the fields that a search by meaning looks at, or is `false` for none. */
  put(
    namespace: Namespace,
    key: string,
    value: unknown,
    options?: { ttl?: number; index?: false | readonly string[] },
  ): void;
  /** With a `query`, each result has a `score`, which is `null` if the item is not indexed. */
  search<T = Json>(
    namespace: Namespace,
    query?: MemoryQuery,
  ): { namespace: string; key: string; value: T; score?: number | null }[];
  delete(namespace: Namespace, key: string): void;
}

/** All that a node can do besides reading state. */
export interface Ctx<Input = Json, Config = Record<string, Json>, Context = Record<string, Json>> {
  /** The fan-out item, a tool's arguments or a call's input, or `null`. */
  readonly input: Input;
  /** The node's `config`. */
  readonly config: Config;
  /** The run's `--context`. */
  readonly context: Context;
  /** The name of the thread. */
  readonly thread: string;
  /** The id of the run. */
  readonly run: string;
  /** The name of this node. */
  readonly node: string;
  /** The node that this one runs for, as its tool or through `call`. Otherwise `null`. */
  readonly caller: string | null;
  /** The last `n` items of a list, at the cost of those items. */
  tail<T = Message>(key: string, n: number): T[];
  /** How many items a list has, without reading them. */
  count(key: string): number;
  /**
   * Pauses the thread. Once it is resumed the node runs again, and this call returns the answer.
   *
   * With no answer `timeout` milliseconds after it was first asked, it returns `default` or, without one, throws.
   */
  interrupt<T = Json>(question?: unknown, options?: { timeout?: number; default?: T }): T;
  /** Sends a live event to whoever streams the run. */
  emit(value: unknown): void;
  /** Chooses what runs next, among the node's `goto` list. */
  goto(node: string | readonly string[]): void;
  /** Adds one task of `node` to the next step, with `input` as its `ctx.input`. */
  send(node: string, input: unknown): void;
  sleep(ms: number): Promise<void>;
  /** Needs `allow.http`. Any status is a response; only a refusal or a broken connection rejects. */
  http(request: HttpRequest): Promise<HttpResponse>;
  /** The assistant's message. Needs `allow.models`. */
  chat(request: ChatRequest): Promise<Message>;
  /** A text's embedding, or one for each of a list of texts. Needs `allow.models`. */
  embed(input: string, options?: EmbedOptions): Promise<number[]>;
  embed(input: readonly string[], options?: EmbedOptions): Promise<number[][]>;
  /** Runs a node from this one's `calls` as a child task, and gives what it returns. Rejects if that fails. */
  call<T = Json>(node: string, input?: unknown): Promise<T>;
  /** Calls a tool of an MCP server. Needs `allow.mcp`. The tool's own error is a result with `isError`. */
  mcp(server: string, tool: string, args?: Record<string, unknown>): Promise<McpResult>;
  /** The tools of an MCP server that the graph file offers. Needs `allow.mcp`. */
  mcpTools(server: string): Promise<McpTool[]>;
  /** Calls a capability that the program embedding Osier has registered. The node needs its grant. */
  capability<T = Json>(name: string, request?: unknown): Promise<T>;
  readonly memory: Memory;
}
