/** LangGraph's store, kept in the host's memory. */

import { encode, revive } from "./codec";
import { isObject, library, type Values } from "./library";

const PAGE = 1000;

interface Operation {
  filter?: Values;
  key?: string;
  limit?: number;
  matchConditions?: { matchType: "prefix" | "suffix"; path: string[] }[];
  maxDepth?: number;
  namespace?: string[];
  namespacePrefix?: string[];
  offset?: number;
  value?: unknown;
}

interface Stored {
  created_at: number;
  key: string;
  namespace: string[];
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

async function batch(operations: Operation[]): Promise<unknown[]> {
  return operations.map(perform);
}

function perform(operation: Operation): unknown {
  const { namespace, key, value } = operation;
  if (operation.namespacePrefix) return search(operation.namespacePrefix, operation).map(toItem);
  if (!namespace) return listNamespaces(operation);
  if (!("value" in operation)) {
    const [found] = fetchItems({ namespace, key });
    return found ? toItem(found) : null;
  }
  if (value === null) return sdk.callSync("memory.delete", { namespace, key });
  return sdk.callSync("memory.put", { namespace, key, value: encode(value) });
}

function fetchItems(request: object): Stored[] {
  return sdk.callSync("memory.search", { ...request, dates: true });
}

function toItem({ namespace, key, value, created_at, updated_at }: Stored): object {
  return { namespace, key, value: revive(value), createdAt: new Date(created_at), updatedAt: new Date(updated_at) };
}

function* allItems(namespace: string[]): Generator<Stored> {
  for (let offset = 0; ; offset += PAGE) {
    const page = fetchItems({ namespace, limit: PAGE, offset });
    yield* page;
    if (page.length < PAGE) return;
  }
}

/** As in LangGraph, a store that has no index ignores a `query`. */
function search(namespace: string[], { filter = {}, limit = 10, offset = 0 }: Operation): Stored[] {
  const conditions = Object.entries(filter ?? {});
  if (limit <= PAGE && conditions.every(([, wanted]) => !isObject(wanted))) {
    return fetchItems({ namespace, filter: filter ?? undefined, limit, offset });
  }
  const matches = allItems(namespace).filter(({ value }) =>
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
  return stored === wanted || (isObject(wanted) && JSON.stringify(stored) === JSON.stringify(encode(wanted)));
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
