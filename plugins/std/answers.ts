/** Reading the answer to an approval: LangChain's `decisions`, or a plain yes, no or reason. */

import type { Json } from "osier";
import { stringify } from "../js/src/json";
import { isObject, type JsonObject, tryParse } from "./values";

export type Decision =
  | { type: "approve" }
  | { type: "reject"; reason?: string }
  /** From a plain answer. `arguments` is JSON text, which the tool gets as it is. */
  | { type: "replace"; arguments: string }
  | { type: "edit"; name?: string; args: JsonObject }
  /** The person answers in the tool's place. */
  | { type: "respond"; message: string };

/** Why an answer is not understood. */
type Problem = string;

const YES = /^\s*(y|yes|ok|approved?)\s*$/i;
const NO = /^\s*(n|no)\s*$/i;

/**
 * A decision for each of the `waiting` actions or, from a plain answer, for the first only.
 * `tools` are the names that an edit may call. Without them, the only decisions are to approve and to reject.
 */
export function readAnswer(answer: Json, waiting: number, tools?: string[]): Decision[] | Problem {
  let given = [answer];
  if (isObject(answer) && answer.decisions !== undefined) {
    const unknown = unknownField(answer, ["decisions"]);
    if (unknown !== undefined) return unknown;
    if (!Array.isArray(answer.decisions) || answer.decisions.length !== waiting) {
      return `\`decisions\` must be a list of ${waiting}, one for each of the \`action_requests\``;
    }
    given = answer.decisions;
  }
  const decisions: Decision[] = [];
  for (const item of given) {
    const isTyped = isObject(item) && item.type !== undefined && item.approved === undefined;
    const decision = isTyped ? readDecision(item, tools) : readPlainAnswer(item, tools !== undefined);
    if (typeof decision === "string") return decision;
    decisions.push(decision);
  }
  return decisions;
}

function readDecision(decision: JsonObject, tools?: string[]): Decision | Problem {
  const { type } = decision;
  const message = typeof decision.message === "string" && decision.message !== "" ? decision.message : undefined;
  if (type === "approve") return unknownField(decision, ["type", "message"]) ?? { type };
  if (type === "reject") return unknownField(decision, ["type", "message"]) ?? { type, reason: message };
  if (tools === undefined) return '`type` must be "approve" or "reject"';
  if (type === "respond") return message === undefined ? "a response needs a `message`" : { type, message };
  if (type !== "edit") return '`type` must be "approve", "edit" or "reject"';

  const edited = decision.edited_action ?? decision.editedAction;
  if (!isObject(edited) || !isObject(edited.args)) return "an edit needs an `edited_action` whose `args` is an object";
  const name = tools.find((tool) => tool === edited.name);
  if (name === undefined && edited.name !== undefined) return `there is no tool named ${stringify(edited.name)}`;
  return { type, name, args: edited.args };
}

function readPlainAnswer(answer: Json, isEditable: boolean): Decision | Problem {
  if (answer === true) return { type: "approve" };
  if (answer === false || answer === null) return { type: "reject" };
  if (typeof answer === "string") {
    if (YES.test(answer)) return { type: "approve" };
    // Clients send what they cannot parse as text, so this is most likely an object with a typo in it.
    if (answer.trimStart().startsWith("{")) return "it is text that looks like a JSON object";
    return { type: "reject", reason: answer };
  }
  if (!isObject(answer)) return "it is not a boolean, text or an object";

  const { approved, reason, arguments: edited } = answer;
  const saysNo = approved === false || (typeof approved === "string" && NO.test(approved));
  const givesOnlyReason = approved === undefined && edited === undefined && typeof reason === "string";
  if (saysNo || givesOnlyReason) return { type: "reject", reason: typeof reason === "string" ? reason : undefined };
  if (approved !== true) return "`approved` must be true or false";

  const unknown = unknownField(answer, isEditable ? ["approved", "reason", "arguments"] : ["approved", "reason"]);
  if (unknown !== undefined) return unknown;
  if (edited === undefined) return { type: "approve" };
  const text = typeof edited === "string" ? edited : stringify(edited);
  if (!isObject(tryParse(text))) return "`arguments` must be an object, or the JSON text of one";
  return { type: "replace", arguments: text };
}

/** An unknown field may be a misspelt edit, and then the person has not approved what would run. */
function unknownField(answer: JsonObject, known: string[]): Problem | undefined {
  const unknown = Object.keys(answer).find((field) => !known.includes(field) && answer[field] !== null);
  return unknown === undefined ? undefined : `it has the unknown field \`${unknown}\``;
}
