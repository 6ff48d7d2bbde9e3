/** Compiles a program, and describes its errors by its own lines. */

import { inspect } from "node:util";
import { delegate, runAsync, runAsyncGenerator, steps, superOf, Wait } from "./coroutines";
import { importModule, requireModule } from "./modules";
import { HELPERS, rewrite } from "./rewrite";

const helpers = { delegate, importModule, runAsync, runAsyncGenerator, steps, superOf, Wait };

/** All evaluated code has one file name. Blank lines keep the program's frames apart from this script's. */
const EVALUATED = "<input>";
const LINES_BEFORE = 20_000;
const PADDING = "\n".repeat(LINES_BEFORE);
const SHOWN_FRAMES = 10;
const SHOWN_CAUSES = 3;
const SHOWN_COLUMNS = 200;

export function compile(code: string): () => Promise<unknown> {
  Error.prepareStackTrace = (_error, sites) => {
    const evaluated = sites.filter((site) => site.getFileName() === EVALUATED);
    return frames(
      code,
      evaluated.map((site) => Number(site.getLineNumber()) - LINES_BEFORE),
    );
  };
  const source = `${PADDING}(${HELPERS}, require) => function* () {${rewrite(code)}\n}`;
  // biome-ignore lint/security/noGlobalEval: running the program is this plugin's job.
  const body = globalThis.eval(source)(helpers, requireModule);
  return () => runAsync(body, globalThis, []);
}

export function describe(thrown: unknown, code: string, causes = SHOWN_CAUSES): string {
  if (!(thrown instanceof Error)) return `Uncaught ${inspect(thrown)}`;
  // The parser gives a syntax error its place.
  const { loc } = thrown as { loc?: { line: number } };
  const stack = thrown instanceof SyntaxError && loc ? frames(code, [loc.line]) : thrown.stack;
  const report = [`${thrown.name}: ${thrown.message}`, stack];
  if (thrown.cause !== undefined && causes > 0) report.push(`caused by ${describe(thrown.cause, code, causes - 1)}`);
  return report.filter(Boolean).join("\n");
}

/** Shows those of `lines` that `code` has, innermost first. */
function frames(code: string, lines: number[]): string {
  const source = code.split(/\r\n?|[\n\u2028\u2029]/);
  const own = lines.filter((line, index) => line !== lines[index - 1] && source[line - 1] !== undefined);
  const show = (line: number) => `    at line ${line}: ${source[line - 1].trim().slice(0, SHOWN_COLUMNS)}`;
  return own.slice(0, SHOWN_FRAMES).map(show).join("\n");
}
