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
import { compile, describe } from "./program";
import { type Functions, globalsFor } from "./tools";

type Config = { from?: string } & Partial<Functions>;

const NO_CODE = 'there is no program: give the node the input {"code": "..."}, or name a state key in `config.from`';

/** What the program prints goes to the log. */
async function run(state: Record<string, Json>, ctx: Ctx<{ code?: Json } | null, Config>) {
  const { from, functions = {}, servers = {} } = ctx.config;
  const code = ctx.input?.code ?? (from === undefined ? undefined : state[from]);
  if (typeof code !== "string") return { error: NO_CODE };
  try {
    Object.assign(globalThis, { state, ctx }, await globalsFor(ctx, { functions, servers }, code));
    const value = await compile(code)();
    await untilIdle();
    return value === undefined ? {} : { value: asJson(value) };
  } catch (thrown) {
    return { error: describe(thrown, code).toWellFormed() };
  }
}

/** The value itself if JSON can hold it, and otherwise what `console.log` would print. */
function asJson(value: unknown): unknown {
  try {
    stringify(value);
    return value;
  } catch {
    return inspect(value).toWellFormed();
  }
}

// The host knows such a node by this name, also once `osier build` has made it a component.
export { run as "std:javascript" };
