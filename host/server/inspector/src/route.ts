// All that says what is on the screen lives in the URL's fragment, so any view can be shared.

import { useEffect, useState } from "preact/hooks";

type Field =
  "graph" | "view" | "thread" | "tab" | "at" | "versus" | "task" | "key" | "node" | "open" | "status" | "page";
export type Route = { [field in Field]?: string };

const current = (): Route => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function href(route: Route): string {
  return `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value))}`;
}

/** The present URL with some fields changed. */
export const here = (change: Route) => href({ ...current(), ...change });

export function go(url: string) {
  location.hash = url;
}

export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = () => setRoute(current());
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}
