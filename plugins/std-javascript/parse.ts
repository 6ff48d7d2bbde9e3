/** Parses a program as a console would: it may end with an object, which the language alone takes for a block. */

import { type Program, parse } from "acorn";

interface Parsed {
  /** The source, with `return` before such an object. */
  code: string;
  program: Program;
  /** Where a statement ends without one. */
  semicolons: number[];
}

/** A brace that begins a line or follows a semicolon, with the line's indentation. */
const STATEMENT_BRACE = /(?:^|;)([ \t]*)\{/gm;
/** A list of objects has many such braces, and each try parses the whole program. */
const MAX_TRIES = 3;

export function parseProgram(source: string): Parsed {
  const code = source.startsWith("#!") ? `//${source.slice(2)}` : source;
  try {
    const parsed = parseAsWritten(code);
    const last = parsed.program.body.at(-1);
    return (last?.type === "BlockStatement" && returningObject(code, last.start)) || parsed;
  } catch (error) {
    const before = code.slice(0, (error as { pos?: number }).pos);
    const braces = [...before.matchAll(STATEMENT_BRACE)]
      .reverse()
      .sort((one, other) => one[1].length - other[1].length);
    for (const brace of braces.slice(0, MAX_TRIES)) {
      const parsed = returningObject(code, brace.index + brace[0].length - 1);
      if (parsed) return parsed;
    }
    throw error;
  }
}

/** The program with `return` at `start`, if all from there on is one object. */
function returningObject(code: string, start: number): Parsed | undefined {
  try {
    const parsed = parseAsWritten(`${code.slice(0, start)}return ${code.slice(start)}`);
    const last = parsed.program.body.at(-1);
    if (last?.type !== "ReturnStatement" || last.argument?.type !== "ObjectExpression") return undefined;
    // `{ if (x) { … } }` also parses as an object with a method.
    const hasMethod = last.argument.properties.some((property) => property.type === "Property" && property.method);
    return last.start === start && !hasMethod ? parsed : undefined;
  } catch {
    return undefined;
  }
}

function parseAsWritten(code: string): Parsed {
  const semicolons: number[] = [];
  const program = parse(code, {
    ecmaVersion: "latest",
    allowAwaitOutsideFunction: true,
    allowImportExportEverywhere: true,
    allowReturnOutsideFunction: true,
    allowHashBang: false,
    preserveParens: true,
    onInsertedSemicolon: (position) => semicolons.push(position),
  });
  return { code, program, semicolons };
}
