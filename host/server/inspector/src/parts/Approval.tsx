// A question in the form of LangChain's human-in-the-loop middleware, which `std:agent` and `std:approve` use too.

import { useState } from "preact/hooks";
import { isObject, parseField, pretty } from "../json";
import { Value } from "./basics";

interface Action {
  name: string;
  args: unknown;
  description?: string;
  allowed: string[];
}

const TITLES: Record<string, string> = { approve: "Approve", edit: "Edit", reject: "Reject", respond: "Respond" };

/** The form's own fields, in both spellings, and those in which the ready-made nodes repeat the first action. */
const FORM = ["action_requests", "review_configs", "actionRequests", "reviewConfigs"];
const REPEATED = ["question", "tool", "arguments", "state", "problem"];

/** The actions that a question asks about and its other fields, if it has that form. */
export function approvalIn(question: unknown): { actions: Action[]; rest: Record<string, unknown> } | undefined {
  if (!isObject(question)) return undefined;
  const requests = question.action_requests ?? question.actionRequests;
  const configs = question.review_configs ?? question.reviewConfigs;
  if (!Array.isArray(requests) || !Array.isArray(configs) || requests.length === 0) return undefined;
  const actions: Action[] = [];
  for (const request of requests) {
    if (!isObject(request) || typeof request.name !== "string") return undefined;
    const { name, args, description } = request;
    const config = configs.filter(isObject).find((config) => (config.action_name ?? config.actionName) === name);
    const listed = config?.allowed_decisions ?? config?.allowedDecisions;
    const allowed = Object.keys(TITLES).filter((type) => Array.isArray(listed) && listed.includes(type));
    if (allowed.length === 0) return undefined;
    actions.push({ name, args, allowed, description: typeof description === "string" ? description : undefined });
  }
  const isReadyMade = FORM.every((name) => name in question) && "question" in question;
  const hidden = isReadyMade ? [...FORM, ...REPEATED] : FORM;
  return { actions, rest: Object.fromEntries(Object.entries(question).filter(([name]) => !hidden.includes(name))) };
}

/** The answers that decide every action the same way, by the titles of their buttons. */
export function forAll(actions: Action[]): Record<string, string> {
  const types = ["approve", "reject"].filter((type) => actions.every(({ allowed }) => allowed.includes(type)));
  const title = (type: string) => (actions.length > 1 ? `${TITLES[type]} all` : TITLES[type]);
  const answer = (type: string) => JSON.stringify({ decisions: actions.map(() => ({ type })) });
  return Object.fromEntries(types.map((type) => [title(type), answer(type)]));
}

/** The answer that the fields of `Actions` make. */
export function decisionsFrom(fields: Record<string, string>, actions: Action[]): unknown {
  const decisions = actions.map(({ name }, index) => {
    const type = fields[`decision-${index}`];
    if (type !== "edit") return { type, message: fields[`message-${index}`] || undefined };
    const edited = { name, args: parseField(`The edit of ${name}`, fields[`args-${index}`] ?? "") };
    return { type, edited_action: edited, editedAction: edited };
  });
  return { decisions };
}

/** Every action is shown, however many there are, since one button can approve them all. */
export function Actions({ of }: { of: Action[] }) {
  return (
    <>
      {of.map((action, index) => (
        <ActionFields key={index} action={action} index={index} />
      ))}
    </>
  );
}

function ActionFields({ action: { name, args, description, allowed }, index }: { action: Action; index: number }) {
  const [type, setType] = useState("");
  return (
    <fieldset class="stack" aria-label={`${index + 1}. ${name}`}>
      <code>{name}</code>
      {description && <Value value={description} />}
      {type === "edit" ? (
        <textarea name={`args-${index}`} class="code" rows={5} aria-label="Arguments" defaultValue={pretty(args)} />
      ) : (
        pretty(args) !== "{}" && <Value value={args} />
      )}
      <div class="row">
        <select
          name={`decision-${index}`}
          aria-label="Decision"
          required
          onChange={(event) => setType(event.currentTarget.value)}
        >
          <option value="">Decide…</option>
          {allowed.map((choice) => (
            <option key={choice} value={choice}>
              {TITLES[choice]}
            </option>
          ))}
        </select>
        {type === "reject" && <input name={`message-${index}`} aria-label="Reason" placeholder="A reason, if any" />}
        {type === "respond" && <input name={`message-${index}`} aria-label="Response" required />}
      </div>
    </fieldset>
  );
}
