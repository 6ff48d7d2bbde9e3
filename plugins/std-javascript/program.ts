/** Compiles a program, and describes its errors by its own lines. */

import { delegate, runAsync, runAsyncGenerator, steps, superOf, Wait } from "./coroutines";
import { importModule, requireModule } from "./modules";
import { HELPERS, rewrite } from "./rewrite";

const helpers = { delegate, importModule, runAsync, runAsyncGenerator, steps, superOf, Wait };

/** All evaluated code has one file name. Blank lines keep the program's frames apart from this script's. */
const LINES_BEFORE = 20_000;
const PADDING = "\n".repeat(LINES_BEFORE);
const FRAME = /<input>:(\d+)/g;
const SHOWN_FRAMES = 10;
const SHOWN_CAUSES = 3;
const SHOWN_COLUMNS = 200;

export function compile(code: string): () => Promise<unknown> {
  const source = `${PADDING}(${HELPERS}, require) => function* () {${rewrite(code)}\n}`;
  // biome-ignore lint/security/noGlobalEval: running the program is this plugin's job.
  const body = globalThis.eval(source)(helpers, requireModule);
  return () => runAsync(body, globalThis, []);
}

export function describe(thrown: unknown, code: string, causes = SHOWN_CAUSES): string {
  if (!(thrown instanceof Error)) return `Uncaught ${typeof thrown === "string" ? thrown : JSON.stringify(thrown)}`;
  const source = code.split(/\r\n?|[\n\u2028\u2029]/);
  const frames = linesOf(thrown).filter(
    (line, index, all) => line !== all[index - 1] && source[line - 1] !== undefined,
  );
  const show = (line: number) => `    at line ${line}: ${source[line - 1].trim().slice(0, SHOWN_COLUMNS)}`;
  const report = [`${thrown.name}: ${thrown.message}`, ...frames.slice(0, SHOWN_FRAMES).map(show)];
  if (thrown.cause !== undefined && causes > 0) report.push(`caused by ${describe(thrown.cause, code, causes - 1)}`);
  return report.join("\n");
}

/** Innermost first. The parser gives a syntax error a `loc`. */
function linesOf(error: Error & { loc?: { line: number } }): number[] {
  if (error instanceof SyntaxError && error.loc) return [error.loc.line];
  return [...String(error.stack).matchAll(FRAME)].map(([, line]) => Number(line) - LINES_BEFORE);
}
