/** LangGraph's store, kept in the host's memory. */

import { encode, revive } from "./codec";
import { bridge, type Item, isObject, library, type Store, type Values } from "./library";

const PAGE = 1000;

interface Operation {
  filter?: Values;
  index?: false | string[];
  key?: string;
  limit?: number;
  matchConditions?: { matchType: "prefix" | "suffix"; path: string[] }[];
  maxDepth?: number;
  namespace?: string[];
  namespacePrefix?: string[];
  offset?: number;
  query?: string;
  value?: unknown;
}

interface Stored {
  created_at: number;
  key: string;
  namespace: string;
  score?: number | null;
  updated_at: number;
  value: Values;
}

const OPERATORS = new Map<string, (value: unknown, operand: unknown) => boolean>([
  ["$eq", (value, operand) => isSame(value, operand)],
  ["$ne", (value, operand) => !isSame(value, operand)],
  ["$gt", (value, operand) => Number(value) > Number(operand)],
  ["$gte", (value, operand) => Number(value) >= Number(operand)],
  ["$lt", (value, operand) => Number(value) < Number(operand)],
  ["$lte", (value, operand) => Number(value) <= Number(operand)],
  ["$in", (value, operand) => Array.isArray(operand) && operand.includes(value)],
  ["$nin", (value, operand) => !Array.isArray(operand) || !operand.includes(value)],
]);

/** A `BaseStore`, whose other methods all call `batch`. */
export function createStore(): object | undefined {
  const { BaseStore } = library.langgraph;
  return BaseStore && Object.assign(new BaseStore(), { batch });
}

/** What the top level put in the program's own stores. An item of the host's takes the place of one with its name. */
const seeds = new Map<string, Item>();
const replaced = new WeakSet<Store>();

const nameOf = (namespace: string[], key: unknown) => JSON.stringify([namespace, key]);

/** Makes the program's own store use the host's memory in a task, since nodes may reach it through a variable. */
export function replaceStore(store: Store): void {
  if (replaced.has(store)) return;
  replaced.add(store);
  for (const items of store.data instanceof Map ? store.data.values() : []) {
    for (const item of items.values()) seeds.set(nameOf(item.namespace, item.key), item);
  }
  const ownBatch = store.batch;
  store.batch = (operations) => (bridge.interrupt ? batch(operations) : ownBatch.call(store, operations));
}

async function batch(operations: Operation[]): Promise<unknown[]> {
  return operations.map(perform);
}

function perform(operation: Operation): unknown {
  const { namespace, key, value } = operation;
  if (operation.namespacePrefix) return search(operation.namespacePrefix, operation);
  if (!namespace) return listNamespaces(operation);
  if (!("value" in operation)) {
    const [found] = fetchItems({ namespace, key });
    return found ?? seeds.get(nameOf(namespace, key)) ?? null;
  }
  if (value === null && seeds.has(nameOf(namespace, key))) {
    throw new Error(`the item \`${key}\` cannot be deleted, since the script puts it in the store whenever it loads`);
  }
  if (value === null) return sdk.callSync("memory.delete", { namespace, key });
  return callMemory("memory.put", { namespace, key, value: encode(value), index: operation.index ?? undefined });
}

/** As in LangGraph, a store that has no index ignores a `query` and an `index`. */
function callMemory<T>(name: string, request: object): T {
  try {
    return sdk.callSync<T>(name, request);
  } catch (error) {
    if (!String((error as Error).message ?? error).includes("has no `[memory.index]`")) throw error;
    return sdk.callSync<T>(name, { ...request, index: undefined, query: undefined });
  }
}

function fetchItems(request: object): Item[] {
  return callMemory<Stored[]>("memory.search", { ...request, dates: true }).map((stored) => ({
    namespace: stored.namespace.split("/"),
    key: stored.key,
    value: revive(stored.value) as Values,
    createdAt: new Date(stored.created_at),
    updatedAt: new Date(stored.updated_at),
    ...(stored.score == null ? {} : { score: stored.score }),
  }));
}

function* allItems(prefix: string[], query?: string): Generator<Item> {
  const unseen = new Map(seeds);
  for (let offset = 0, isLast = false; !isLast; offset += PAGE) {
    const page = fetchItems({ namespace: prefix, query, limit: PAGE, offset });
    for (const item of page) unseen.delete(nameOf(item.namespace, item.key));
    yield* page;
    isLast = page.length < PAGE;
  }
  yield* unseen.values().filter(({ namespace }) => prefix.every((part, index) => part === namespace[index]));
}

function search(namespace: string[], operation: Operation): Item[] {
  const { filter = {}, limit = 10, offset = 0 } = operation;
  const query = operation.query || undefined;
  const conditions = Object.entries(filter ?? {});
  if (seeds.size === 0 && limit <= PAGE && conditions.every(([, wanted]) => !isObject(wanted))) {
    return fetchItems({ namespace, query, filter: filter ?? undefined, limit, offset });
  }
  const matches = allItems(namespace, query).filter(({ value }) =>
    conditions.every(([key, wanted]) => meets(value[key], wanted)),
  );
  return matches.drop(offset).take(limit).toArray();
}

function meets(value: unknown, wanted: unknown): boolean {
  const entries = isObject(wanted) ? Object.entries(wanted) : [];
  if (entries.length === 0 || !entries.every(([name]) => OPERATORS.has(name))) return isSame(value, wanted);
  return entries.every(([name, operand]) => OPERATORS.get(name)?.(value, operand));
}

function isSame(stored: unknown, wanted: unknown): boolean {
  return stored === wanted || (isObject(wanted) && JSON.stringify(encode(stored)) === JSON.stringify(encode(wanted)));
}

function listNamespaces({ matchConditions = [], maxDepth, limit = 100, offset = 0 }: Operation): string[][] {
  const prefix = matchConditions.find(({ matchType }) => matchType === "prefix")?.path ?? [];
  const found = new Map<string, string[]>();
  for (const { namespace } of allItems(prefix.includes("*") ? prefix.slice(0, prefix.indexOf("*")) : prefix)) {
    const matches = matchConditions.every(({ matchType, path }) => {
      const start = matchType === "prefix" ? 0 : namespace.length - path.length;
      return (
        path.length <= namespace.length && path.every((part, at) => part === "*" || part === namespace[start + at])
      );
    });
    if (matches) found.set(namespace.slice(0, maxDepth).join(":"), namespace.slice(0, maxDepth));
  }
  const names = [...found.keys()].sort().slice(offset, offset + limit);
  return names.map((name) => found.get(name) as string[]);
}
