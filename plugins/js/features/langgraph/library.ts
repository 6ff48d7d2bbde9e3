/** The script's own copy of LangGraph, and the parts of it that the adapter reads. Versions from 0.2 have them. */

export type Values = Record<string, unknown>;
export type Callable = (input: unknown, config: Config) => unknown;
export type Operator = (current: unknown, write: unknown) => unknown;
export type Class<T = object> = { new (...args: unknown[]): T; prototype: T };

export interface Config extends Values {
  callbacks?: unknown[];
  configurable?: Values;
  maxConcurrency?: number;
  metadata?: Values;
  recursionLimit?: number;
  tags?: string[];
}

export interface Runnable {
  lc_runnable: true;
  config?: Config;
  func?: Callable;
  trace?: boolean;
  invoke: Callable;
}

export interface Channel {
  lc_graph_name?: string;
  accumulate?: boolean;
  guard?: boolean;
  initialValueFactory?: () => unknown;
  operator?: Operator;
  reducer?: Operator;
  unique?: boolean;
  value?: unknown;
  fromCheckpoint(value: unknown): Channel;
  get(): unknown;
  update(writes: unknown[]): unknown;
}

export interface RetryPolicy {
  backoffFactor?: number;
  initialInterval?: number;
  jitter?: boolean;
  maxAttempts?: number;
  maxInterval?: number;
  retryOn?(error: unknown): boolean;
}

export interface CompiledNode {
  bound: Runnable;
  cachePolicy?: { ttl?: number };
  channels: Values;
  ends?: string[];
  errorHandlerNode?: string;
  isErrorHandler?: boolean;
  metadata?: Values;
  retryPolicy?: RetryPolicy;
  timeout?: { runTimeout?: number; idleTimeout?: number };
  /** The first writer turns what the node returned into writes. */
  writers: { writes: { channel?: string; mapper?: { func(output: unknown): unknown } }[] }[];
}

export interface Branch {
  /** Called `path` in later versions. */
  condition?: Callable | Runnable;
  ends?: Record<string, string>;
  path?: Runnable;
}

export interface Builder {
  _configRuntimeSchema?: StandardSchema;
  _inputDefinition: Values;
  _outputDefinition: Values;
  _schemaRuntimeDefinition?: { fields?: Record<string, StandardSchema>; shape?: Record<string, StandardSchema> };
  branches: Record<string, Record<string, Branch>>;
  channels: Record<string, Channel>;
  edges: Set<[string, string]>;
  nodes: Record<string, { defer?: boolean }>;
  waitingEdges: Set<[string[], string]>;
  addEdge(from: string, to: string): Builder;
  addNode(name: string, action: Callable): Builder;
  compile(): Graph;
}

export interface Graph extends Runnable {
  builder: Builder;
  cache?: object;
  checkpointer?: unknown;
  description?: string;
  interruptAfter?: string[] | "*";
  interruptBefore?: string[] | "*";
  nodes: Record<string, CompiledNode>;
  retryPolicy?: RetryPolicy;
  stepTimeout?: number;
  store?: Store;
  stream(input: unknown, config: unknown): unknown;
}

export interface Store {
  _indexConfig?: object;
  /** The items of an `InMemoryStore`, by namespace and key. */
  data?: Map<string, Map<string, Item>>;
  indexConfig?: object;
  batch(operations: never[]): Promise<unknown[]>;
}

export interface Item {
  createdAt: Date;
  key: string;
  namespace: string[];
  score?: number;
  updatedAt: Date;
  value: Values;
}

export interface StandardSchema {
  "~standard"?: {
    jsonSchema?: { output(options: { target: string }): Values };
    validate(value: unknown): { value?: unknown; issues?: unknown };
  };
  parse?(value: unknown): unknown;
}

export interface Send {
  lg_name: "Send";
  args: unknown;
  node: string;
  timeout?: unknown;
}

export interface Command {
  lg_name: "Command";
  goto?: Destination | Destination[];
  graph?: string;
  update?: unknown;
}

export type Destination = string | Send;

export interface Message extends Values {
  id?: string;
  lc_kwargs: Values;
  _getType(): string;
}

export interface Library {
  CallbackManager: Class<{ addHandler(handler: unknown, isInherited: boolean): void }>;
  ensureHandler(handler: unknown): unknown;
  Document: Class;
  langgraph: {
    BaseStore?: Class;
    interrupt?: unknown;
    messagesDeltaReducer?: unknown;
    messagesStateReducer: unknown;
    NodeError: Class;
    NodeTimeoutError: Class<Error>;
    StateGraph: Class<Builder>;
  };
  messages: Record<`${"AI" | "Chat" | "Function" | "Human" | "Remove" | "System" | "Tool"}Message`, Class<Message>> & {
    coerceMessageLikeToMessage(like: unknown): Message;
  };
  singleton: {
    getInstance(): { enterWith(store: unknown): void };
    initializeGlobalInstance(storage: unknown): void;
  };
}

declare const AsyncLocalStorage: Class;

export const START = "__start__";
export const END = "__end__";
export const PARENT = "__parent__";

/** The builder makes LangGraph's `interrupt` call this object's, if it has one. It does while a node's task runs. */
export const bridge: { interrupt?: unknown } = { interrupt: undefined };

export let library: Library;

export function setLibrary(loaded: Library): void {
  library = loaded;
  // The package's build for browsers, which is the one that is bundled, leaves this out.
  library.singleton.initializeGlobalInstance(new AsyncLocalStorage());
}

export function isObject(value: unknown): value is Values {
  return typeof value === "object" && value !== null;
}

export function isCommand(value: unknown): value is Command {
  return isObject(value) && value.lg_name === "Command";
}

export function isSend(value: unknown): value is Send {
  return isObject(value) && value.lg_name === "Send";
}

export function isRunnable(value: unknown): value is Runnable {
  return isObject(value) && value.lc_runnable === true;
}

/** Whether `value` is any compiled graph, including the kinds that cannot be described. */
export function isGraph(value: unknown): value is Graph {
  return isRunnable(value) && "inputChannels" in value && "nodes" in value;
}

/** A compiled graph, or that of an agent from `createAgent`. */
export function compiledGraph(value: unknown): Graph | undefined {
  if (isGraph(value)) return value;
  return isObject(value) && "getSubgraphsAsync" in value && isGraph(value.graph) ? value.graph : undefined;
}
