/** The files that a task sees: those of `allow.files`, read-only, under `/`, and its own in memory under `/tmp`. */

import { dirname, resolve } from "pathe";

export const SCRATCH = "/tmp";

export type Entry =
  { kind: "folder" } | { kind: "granted"; size: number } | { kind: "scratch"; size: number; content: Uint8Array };

const FOLDER: Entry = { kind: "folder" };
const MESSAGES = {
  EEXIST: "file already exists",
  EISDIR: "illegal operation on a directory",
  ENOENT: "no such file or directory",
  ENOTDIR: "not a directory",
  ENOTEMPTY: "directory not empty",
  EROFS: `read-only file system (a node can write only under ${SCRATCH})`,
};

/** A task may have other files than the top level saw, so it asks again. */
let granted: Map<string, Entry> | undefined;
const scratch = new Map<string, Entry>();

sdk.hooks.afterTopLevel.push(() => {
  granted = undefined;
});
sdk.hooks.beforeRerun.push(() => scratch.clear());

function grantedEntries(): Map<string, Entry> {
  if (granted) return granted;
  granted = new Map([[SCRATCH, FOLDER]]).set("/", FOLDER);
  for (const [name, size] of sdk.host.files()) {
    granted.set(`/${name}`, { kind: "granted", size: Number(size) });
    for (let folder = dirname(`/${name}`); !granted.has(folder); folder = dirname(folder)) granted.set(folder, FOLDER);
  }
  return granted;
}

function isScratch(path: string): boolean {
  return path.startsWith(`${SCRATCH}/`);
}

export function fail(code: keyof typeof MESSAGES, path: string): never {
  const advice = code === "ENOENT" && !isScratch(path) ? "; a node sees only the files in its `allow.files`" : "";
  throw Object.assign(new Error(`${code}: ${MESSAGES[code]}, '${path}'${advice}`), { code, path });
}

/** The absolute form of a path, which the other functions take. */
export function absolute(path: unknown): string {
  if (path instanceof URL && path.protocol === "file:") return resolve(decodeURIComponent(path.pathname));
  if (typeof path !== "string") throw new TypeError(`expected a path, but got ${typeof path}`);
  return resolve("/", path);
}

export function find(path: string): Entry | undefined {
  return scratch.get(path) ?? grantedEntries().get(path);
}

export function read(path: string): Uint8Array {
  const entry = find(path) ?? fail("ENOENT", path);
  if (entry.kind === "folder") fail("EISDIR", path);
  return entry.kind === "scratch" ? entry.content : (sdk.host.readFile(path.slice(1)) ?? fail("ENOENT", path));
}

/** The paths at every depth below a folder, in order. */
export function below(folder: string): string[] {
  if ((find(folder) ?? fail("ENOENT", folder)).kind !== "folder") fail("ENOTDIR", folder);
  const prefix = folder === "/" ? folder : `${folder}/`;
  const paths = new Set([...grantedEntries().keys(), ...scratch.keys()]);
  return [...paths].filter((path) => path !== folder && path.startsWith(prefix)).sort();
}

/** Makes a file or, without `content`, a folder. */
export function put(path: string, content?: Uint8Array): void {
  if (!isScratch(path)) fail("EROFS", path);
  if ((find(dirname(path)) ?? fail("ENOENT", path)).kind !== "folder") fail("ENOTDIR", path);
  if (find(path)?.kind === "folder") fail("EISDIR", path);
  scratch.set(path, content ? { kind: "scratch", size: content.length, content } : FOLDER);
}

export function remove(path: string): void {
  if (!scratch.delete(path)) fail(find(path) ? "EROFS" : "ENOENT", path);
}
