/** `node:fs` and `node:fs/promises`, for whole files. */

import { basename, dirname, relative } from "pathe";
import { absolute, below, type Entry, fail, find, put, read, remove } from "./fs/tree";

declare const Buffer: typeof import("buffer/index.js").Buffer;

interface Options {
  encoding?: string | null;
  flag?: string;
  force?: boolean;
  recursive?: boolean;
  throwIfNoEntry?: boolean;
  withFileTypes?: boolean;
}

function optionsOf(given: string | Options | null | undefined): Options {
  return typeof given === "string" ? { encoding: given } : (given ?? {});
}

function kindOf(entry: Entry | undefined) {
  const isFolder = entry?.kind === "folder";
  return { isDirectory: () => isFolder, isFile: () => !isFolder, isSymbolicLink: () => false };
}

function readFile(path: unknown, options?: string | Options): Uint8Array | string {
  const { encoding } = optionsOf(options);
  const content = Buffer.from(read(absolute(path)));
  return encoding ? content.toString(encoding) : content;
}

function writeFile(path: unknown, data: unknown, options?: string | Options): void {
  const file = absolute(path);
  const { encoding, flag = "w" } = optionsOf(options);
  if (!/^[aw]x?\+?$/.test(flag)) throw new Error(`a node's \`node:fs\` cannot write with the flag \`${flag}\``);
  if (flag.includes("x") && find(file)) fail("EEXIST", file);
  let added: Uint8Array;
  if (typeof data === "string") added = Buffer.from(data, encoding ?? "utf8");
  else if (ArrayBuffer.isView(data)) added = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  else throw new TypeError(`expected text or bytes, but got ${typeof data}`);
  put(file, Buffer.concat(flag.startsWith("a") && find(file) ? [read(file), added] : [added]));
}

function stat(path: unknown, options?: Options): object | undefined {
  const entry = find(absolute(path));
  if (entry) return { ...kindOf(entry), size: entry.kind === "folder" ? 0 : entry.size };
  return options?.throwIfNoEntry === false ? undefined : fail("ENOENT", absolute(path));
}

function readdir(path: unknown, options?: string | Options): unknown[] {
  const folder = absolute(path);
  const { recursive, withFileTypes } = optionsOf(options);
  const paths = below(folder).filter((inner) => recursive || dirname(inner) === folder);
  if (!withFileTypes) return paths.map((inner) => relative(folder, inner));
  return paths.map((inner) => ({ ...kindOf(find(inner)), name: basename(inner), parentPath: dirname(inner) }));
}

function mkdir(path: unknown, options?: Options): void {
  const folder = absolute(path);
  const existing = find(folder);
  if (existing?.kind === "folder" && options?.recursive) return;
  if (existing) fail("EEXIST", folder);
  if (options?.recursive) mkdir(dirname(folder), options);
  put(folder);
}

function mkdtemp(prefix: string): string {
  for (let serial = 0; ; serial++) {
    const path = prefix + String(serial).padStart(6, "0");
    if (find(absolute(path))) continue;
    mkdir(path);
    return path;
  }
}

function rm(path: unknown, options?: Options): void {
  const target = absolute(path);
  const entry = find(target);
  if (!entry && options?.force) return;
  if (entry?.kind === "folder" && !options?.recursive) fail("EISDIR", target);
  for (const each of [target, ...(entry?.kind === "folder" ? below(target) : [])]) remove(each);
}

function rmdir(path: unknown): void {
  if (below(absolute(path)).length > 0) fail("ENOTEMPTY", absolute(path));
  remove(absolute(path));
}

const operations: Record<string, (...args: never[]) => unknown> = {
  appendFile: (path: unknown, data: unknown, options?: string | Options) =>
    writeFile(path, data, { flag: "a", ...optionsOf(options) }),
  copyFile: (from: unknown, to: unknown) => writeFile(to, read(absolute(from))),
  lstat: stat,
  mkdir,
  mkdtemp,
  readdir,
  readFile,
  rm,
  rmdir,
  stat,
  unlink: (path: unknown) => rm(path),
  writeFile,
};

const promises: Record<string, unknown> = {};
const fs: Record<string, unknown> = { existsSync: (path: unknown) => find(absolute(path)) !== undefined, promises };

for (const [name, operation] of Object.entries(operations)) {
  const promised = (...args: unknown[]) => new Promise((resolve) => resolve(operation(...(args as never[]))));
  promises[name] = promised;
  fs[`${name}Sync`] = operation;
  fs[name] = (...args: unknown[]) => {
    const callback = args.pop() as (error: unknown, value?: unknown) => void;
    if (typeof callback !== "function") throw new TypeError(`\`${name}\` takes a callback; or use \`${name}Sync\``);
    promised(...args).then((value) => callback(null, value), callback);
  };
}

sdk.definePartialModule("fs", fs);
sdk.definePartialModule("fs/promises", promises);
