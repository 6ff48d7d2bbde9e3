/** Errors as the script's author should see them: with their own files and lines. */

import { originalPlace } from "./source-map";

/** A frame of evaluated code, as opposed to the SDK's. */
const SCRIPT_FRAME = /^ *at (?:(.*) \()?<input>:(\d+):(\d+)\)?$/gm;
const SHOWN_FRAMES = 10;
const MAX_CAUSES = 16;

/** The errors of code that looks for a file beside its own source. The first is from `new URL(path, undefined)`. */
const OWN_LOCATION = /^Invalid scheme$|^__(dir|file)name is not defined|has no `fileURLToPath`/;
const OWN_LOCATION_ADVICE =
  "Note that a bundled script has no `import.meta.url` or `__dirname`. " +
  'To read a file of `allow.files`, give its path from the graph\'s folder, as in `readFileSync("prompts/a.txt")`.';

interface Frame {
  name?: string;
  line: number;
  column: number;
}

export function describe(error: Error): string {
  const lines = [`${error.name}: ${error.message}`, ...scriptFrames(error).flatMap(original).slice(0, SHOWN_FRAMES)];
  for (const cause of withCauses(error).slice(1)) {
    const message = typeof cause === "string" ? cause : cause.message;
    if (!lines.some((line) => line.includes(message))) lines.push(`caused by ${cause}`);
  }
  if (OWN_LOCATION.test(error.message)) lines.push(OWN_LOCATION_ADVICE);
  return lines.join("\n");
}

/** The messages of an error and of its causes. The host finds its own errors among them, to give the failure a kind. */
export function causeMessages(thrown: unknown): string[] {
  return withCauses(thrown).map((error) => String(typeof error === "string" ? error : error.message).toWellFormed());
}

/** An error and all that it wraps. Libraries keep those under many names, such as `detail` and `errors`. */
function withCauses(thrown: unknown): (Error | string)[] {
  const found = new Set<Error | string>(typeof thrown === "string" || thrown instanceof Error ? [thrown] : []);
  for (const error of found) {
    if (typeof error === "string") continue;
    const fields = Object.values(Object.getOwnPropertyDescriptors(error)).flatMap(({ value }) => value);
    const causes = [error.cause, ...fields.filter((field) => field instanceof Error)];
    if (error instanceof AggregateError) causes.push(...error.errors.slice(0, MAX_CAUSES));
    for (const cause of causes) {
      if (found.size < MAX_CAUSES && (typeof cause === "string" || cause instanceof Error)) found.add(cause);
    }
  }
  return [...found];
}

/** Where `error` arose within the bundle, innermost first. */
export function scriptFrames(error: Error): Frame[] {
  const found = [...String(error.stack).matchAll(SCRIPT_FRAME)];
  return found.map(([, name, line, column]) => ({ name, line: Number(line), column: Number(column) - 1 }));
}

function original({ name, line, column }: Frame): string[] {
  const place = originalPlace(line, column);
  if (place === undefined) return [];
  return [name && !name.startsWith("<") ? `    at ${name} (${place})` : `    at ${place}`];
}
