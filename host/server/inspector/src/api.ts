// Requests to the server, and the hooks that show their progress.

import { useEffect, useState } from "preact/hooks";
import { isObject, parse } from "./json";

const KEY = "osier-key";

/** Says `locked` when the server wants a key, and `changed` when what is on the screen may be stale. */
export const server = new EventTarget();
export const announceChange = () => server.dispatchEvent(new Event("changed"));
export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key: string) => sessionStorage.setItem(KEY, key);

export async function request(path: string, init: RequestInit = {}): Promise<Response> {
  const headers = new Headers(init.headers);
  const key = sessionStorage.getItem(KEY);
  if (key) headers.set("x-api-key", key);
  const response = await fetch(path, { ...init, headers }).catch(() => {
    throw new Error("The server does not answer. Is `osier serve` still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) server.dispatchEvent(new Event("locked"));
  const body: unknown = await response.json().catch(() => null);
  throw new Error(isObject(body) ? String(body.detail) : `The server answered ${response.status}.`);
}

export const post = (path: string, body: unknown) =>
  request(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

export function endpoint(name: string, query: Record<string, string | undefined> = {}): string {
  const given = Object.entries(query).filter((entry): entry is [string, string] => entry[1] !== undefined);
  return `/inspector/api/${name}?${new URLSearchParams(given)}`;
}

export interface Loading<T> {
  data?: T;
  error?: string;
}

/**
 * Loads `path`, again after each change and, given `every`, that many milliseconds after each answer.
 * An unchanged answer renders nothing. While `subject` stays the same, the last answer stands in for the next.
 */
export function useLoad<T>(path: string | null, every?: number, subject = path): Loading<T> {
  const [loaded, setLoaded] = useState<Loading<T> & { subject?: string | null }>({});
  useEffect(() => {
    if (!path) return;
    let [timer, last, isOver, isBusy, isStale] = [0, "", false, false, false];
    const load = async () => {
      isStale = isBusy;
      if (isBusy) return;
      isBusy = true;
      clearTimeout(timer);
      try {
        const text = await (await request(path)).text();
        if (!isOver && text !== last) setLoaded({ subject, data: parse(text) as T });
        last = text;
      } catch (error) {
        last = "";
        const { message } = error as Error;
        if (!isOver) setLoaded((old) => ({ ...(old.subject === subject ? old : {}), subject, error: message }));
      }
      isBusy = false;
      if (!isOver && (isStale || every)) timer = setTimeout(load, isStale ? 0 : every);
    };
    load();
    server.addEventListener("changed", load);
    return () => {
      isOver = true;
      clearTimeout(timer);
      server.removeEventListener("changed", load);
    };
  }, [path, every, subject]);
  return loaded.subject === subject ? loaded : {};
}

export interface Action {
  isBusy: boolean;
  error?: string;
  run(work: () => Promise<unknown>): void;
}

/** Something that a person asks for, which may take a while and may be refused. */
export function useAction(): Action {
  const [progress, setProgress] = useState<Omit<Action, "run">>({ isBusy: false });
  const run = async (work: () => Promise<unknown>) => {
    setProgress({ isBusy: true });
    try {
      await work();
      setProgress({ isBusy: false });
    } catch (error) {
      setProgress({ isBusy: false, error: (error as Error).message });
    }
    announceChange();
  };
  return { ...progress, run };
}
