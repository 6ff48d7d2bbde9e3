/** Asking a person for approval, in the form of LangChain's human-in-the-loop middleware. */

import type { Ctx } from "osier";
import { type Decision, readAnswer } from "./answers";

export interface Action {
  name: string;
  args: object;
  description: string;
  /** The fields that ask about this action alone, for a client that gives plain answers. */
  plain: { question: string; [field: string]: unknown };
}

/**
 * Pauses until each action has a decision. When an answer is not understood, the question is asked again with a
 * `problem` that says why. `tools` are the names that an edit may call; without them, nothing can be edited.
 */
export function askApproval(ctx: Ctx, actions: Action[], tools?: string[]): Decision[] {
  const allowed = tools === undefined ? ["approve", "reject"] : ["approve", "edit", "reject"];
  const decisions: Decision[] = [];
  let problem: string | undefined;
  while (decisions.length < actions.length) {
    const waiting = actions.slice(decisions.length);
    const read = readAnswer(ctx.interrupt(question(waiting, allowed, problem)), waiting.length, tools);
    if (typeof read === "string") {
      const edit = tools === undefined ? "" : ', {"approved": true, "arguments": {...}}';
      const forms = `true, false${edit}, {"approved": false, "reason": "..."} or {"decisions": [...]}`;
      problem = `The answer was not understood: ${read}. Answer ${forms}.`;
    } else {
      problem = undefined;
      decisions.push(...read);
    }
  }
  return decisions;
}

function question(waiting: Action[], allowed: string[], problem?: string): object {
  // Chat UIs show an action's description, and no field that LangChain does not have.
  const requests = waiting.map(({ name, args, description }, index) => ({
    name,
    args,
    description: index === 0 && problem !== undefined ? `${description}\n${problem}` : description,
  }));
  const configs = waiting.map(({ name }) => ({ action_name: name, allowed_decisions: allowed }));
  return {
    ...waiting[0].plain,
    problem,
    action_requests: requests,
    review_configs: configs,
    actionRequests: requests,
    // LangGraph's JS SDK copies this list over `review_configs`, so its items need both spellings.
    reviewConfigs: configs.map((config) => ({ ...config, actionName: config.action_name, allowedDecisions: allowed })),
  };
}
