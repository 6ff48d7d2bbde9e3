/** Asking a person for approval, and reading the answer. */

import type { Ctx, Json } from "osier";
import { parse, stringify } from "../js/src/json";

export type Decision =
  /** `arguments` is the JSON text of a tool call's edited arguments. */
  { approved: true; arguments?: string } | { approved: false; reason?: string };

const YES = /^\s*(y|yes|ok|approved?)\s*$/i;
const NO = /^\s*(n|no)\s*$/i;

/** Pauses until an answer is understood. When one is not, the question is asked again with a `problem` that says why. */
export function askApproval(ctx: Ctx, question: object, { editable }: { editable: boolean }): Decision {
  let problem: string | undefined;
  for (;;) {
    const decision = readAnswer(ctx.interrupt({ ...question, problem }), editable);
    if (typeof decision !== "string") return decision;
    const edit = editable ? ', {"approved": true, "arguments": {...}}' : "";
    problem = `The answer was not understood: ${decision}. Answer true, false${edit} or {"approved": false, "reason": "..."}.`;
  }
}

/** The decision, or why the answer is not one. */
function readAnswer(answer: Json, editable: boolean): Decision | string {
  if (answer === true) return { approved: true };
  if (answer === false || answer === null) return { approved: false };
  if (typeof answer === "string") {
    if (YES.test(answer)) return { approved: true };
    // Clients send what they cannot parse as text, so this is most likely an object with a typo in it.
    if (answer.trimStart().startsWith("{")) return "it is text that looks like a JSON object";
    return { approved: false, reason: answer };
  }
  if (!isObject(answer)) return "it is not a boolean, text or an object";

  const { approved, reason } = answer;
  const saysNo = approved === false || (typeof approved === "string" && NO.test(approved));
  const givesOnlyReason = approved === undefined && answer.arguments === undefined && typeof reason === "string";
  if (saysNo || givesOnlyReason) return { approved: false, reason: typeof reason === "string" ? reason : undefined };
  if (approved !== true) return "`approved` must be true or false";

  // An unknown field may be a misspelt edit, and then the person has not approved what would run.
  const known = editable ? ["approved", "reason", "arguments"] : ["approved", "reason"];
  const unknown = Object.keys(answer).find((field) => !known.includes(field));
  if (unknown !== undefined) return `it has the unknown field \`${unknown}\``;
  if (answer.arguments === undefined) return { approved: true };
  const edited = typeof answer.arguments === "string" ? parseOrNull(answer.arguments) : answer.arguments;
  if (!isObject(edited)) return "`arguments` must be an object, or the JSON text of one";
  return { approved: true, arguments: typeof answer.arguments === "string" ? answer.arguments : stringify(edited) };
}

function isObject(value: Json): value is Record<string, Json> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function parseOrNull(text: string): Json {
  try {
    return parse(text);
  } catch {
    return null;
  }
}
