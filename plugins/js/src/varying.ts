/**
 * The clock and randomness. Both come from the host, so they repeat on a replay.
 *
 * A script's top level normally runs once for all tasks. This module detects a top level that uses either, since that
 * one must run again in each task.
 */

import host from "osier:node/host@0.1.0";
import { scriptFrames } from "./errors";

/** How esbuild begins the line that names each file of a bundle. */
const FILE_COMMENT = "  // ";
/** The functions that run the top level of a CommonJS module, of an ES module, and of the whole bundle. */
const LOADS_MODULE = /^__(require|init|topLevel)/;

interface BundledFile {
  start: number;
  isAuthorCode: boolean;
}

let watch: { code: string; files?: BundledFile[]; varied: boolean } | undefined;

/** Nanoseconds since 1970. */
export function clock(): bigint {
  // Packages such as Lodash read the clock as they load, which does not affect results.
  if (watch && !watch.varied) {
    watch.files ??= bundledFiles(watch.code);
    watch.varied = isAuthorCalling(watch.files);
  }
  return host.now();
}

/** 64 random bits. */
export function entropy(): bigint {
  if (watch) watch.varied = true;
  return host.random();
}

/** Calls `work`, which runs the bundle `code`, and returns whether it used the clock or randomness. */
export function usesClockOrRandomness(code: string, work: () => void): boolean {
  watch = { code, varied: false };
  work();
  const { varied } = watch;
  watch = undefined;
  return varied;
}

function bundledFiles(code: string): BundledFile[] {
  const files: BundledFile[] = [];
  const lines = code.split("\n");
  lines.forEach((text, start) => {
    if (text.startsWith(FILE_COMMENT)) files.push({ start, isAuthorCode: !text.includes("node_modules/") });
  });
  // The lines of the script's features are numbered from the end of the bundle.
  return [...files, { start: lines.length, isAuthorCode: false }];
}

/** Whether the author's code led to this call, other than by importing a package. */
function isAuthorCalling(files: BundledFile[]): boolean {
  for (const { name, line } of scriptFrames(new Error())) {
    if (name && LOADS_MODULE.test(name)) return false;
    if (files.findLast(({ start }) => start < line)?.isAuthorCode) return true;
  }
  return false;
}
