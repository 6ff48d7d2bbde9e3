/**
 * `std:javascript`, which runs a program that nobody has vetted.
 *
 * The program shares this instance and can replace anything in it. So nothing here is a rule: the host grants, bounds
 * and shapes all that leaves the instance.
 */

import { inspect } from "node:util";
import type { Ctx, Json } from "osier";
import { stringify } from "../js/src/json";
import { untilIdle } from "./coroutines";
import { Exit, firstExit } from "./process";
import { compile, describe } from "./program";
import { type Functions, globalsFor } from "./tools";

type Config = { from?: string; writes?: string[] } & Partial<Functions>;

const NO_CODE = 'there is no program: give the node the input {"code": "..."}, or name a state key in `config.from`';

/** What the program prints goes to the log. */
async function run(state: Record<string, Json>, ctx: Ctx<{ code?: Json } | null, Config>) {
  const { from, writes = [], functions = {}, servers = {} } = ctx.config;
  const code = ctx.input?.code ?? (from === undefined ? undefined : state[from]);
  if (typeof code !== "string") return { error: NO_CODE };
  try {
    Object.assign(globalThis, { state, ctx }, await globalsFor(ctx, { functions, servers }, code));
    const value = await compile(code)();
    await untilIdle();
    if (firstExit) throw firstExit;
    return value === undefined ? {} : { value: asJson(value, writes) };
  } catch (thrown) {
    if (thrown instanceof Exit && thrown.status === 0) return {};
    return { error: describe(thrown, code).toWellFormed() };
  }
}

/** The value itself if JSON can hold it, and otherwise what `console.log` would print. */
function asJson(value: unknown, writes: string[]): unknown {
  try {
    stringify(value);
    return value;
  } catch (error) {
    // As text it would write nothing, and nobody would know.
    if (writes.some((key) => Object.hasOwn(Object(value), key))) throw error;
    return inspect(value).toWellFormed();
  }
}

// The host knows such a node by this name, also once `osier build` has made it a component.
export { run as "std:javascript" };
