/** The ways in which a program's `process` differs from a node's. */

import process from "node:process";

/** The log takes whole lines. One that ends with this goes on in the next. */
const UNFINISHED = "\0";

/** What `process.exit` throws. */
export class Exit extends Error {
  override name = "Exit";

  constructor(readonly status: number) {
    super(`the program exited with the status ${status}`);
  }
}

const writeLines = process.stdout.write as (text: string, ...rest: unknown[]) => boolean;

function write(data: string | Uint8Array, ...rest: unknown[]): boolean {
  const text = typeof data === "string" ? data : new TextDecoder().decode(data);
  return writeLines(text.endsWith("\n") ? text : text + UNFINISHED, ...rest);
}

export let firstExit: Exit | undefined;

/** The first status counts, since a program may catch what this throws, and exit again for that error. */
function exit(status: unknown = 0): never {
  firstExit ??= new Exit(Number(status));
  throw firstExit;
}

for (const stream of [process.stdout, process.stderr]) Object.assign(stream, { write });
Object.assign(process, { exit });
