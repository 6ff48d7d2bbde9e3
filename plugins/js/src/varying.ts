/**
 * The clock and randomness. Both come from the host, so they repeat on a replay.
 *
 * A script's top level normally runs once for all tasks. This module detects a top level that uses either, since that
 * one must run again in each task.
 */

import host from "osier:node/host@0.1.0";
import { scriptFrames } from "./errors";
import { originalPlace } from "./source-map";

/** The functions that run the top level of a CommonJS module, of an ES module, and of the whole bundle. */
const LOADS_MODULE = /^__(require|init|topLevel)/;

let watch: { countsPackages: boolean; varied: boolean } | undefined;

/** Nanoseconds since 1970. */
export function clock(): bigint {
  // Packages such as Lodash read the clock as they load, which does not affect results.
  if (watch && !watch.varied) watch.varied = watch.countsPackages || isAuthorCalling();
  return host.now();
}

/** 64 random bits. */
export function entropy(): bigint {
  if (watch) watch.varied = true;
  return host.random();
}

/** Calls `work`, which runs the top level, and returns whether it used the clock or randomness. */
export function usesClockOrRandomness(work: () => void): boolean {
  return watching(false, work);
}

/** Calls `work`, and returns whether any code in it, a package's included, used the clock or randomness. */
export function drawsClockOrRandomness(work: () => void): boolean {
  return watching(true, work);
}

function watching(countsPackages: boolean, work: () => void): boolean {
  watch = { countsPackages, varied: false };
  work();
  const { varied } = watch;
  watch = undefined;
  return varied;
}

/** Whether the author's code led to this call, other than by importing a package. */
function isAuthorCalling(): boolean {
  for (const { name, line, column } of scriptFrames(new Error())) {
    if (name && LOADS_MODULE.test(name)) return false;
    if (originalPlace(line, column)?.includes("node_modules/") === false) return true;
  }
  return false;
}
