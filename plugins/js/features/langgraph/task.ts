/** Runs one node, and then its conditional edges, as one task. */

import { decode } from "./codec";
import { enterConfig, interrupt, setTaskAccess } from "./config";
import type { Delta } from "./delta";
import { callWithTimeout, recover } from "./failures";
import type { Key } from "./keys";
import { bridge, type Callable, type Destination, END, isSend, PARENT } from "./library";
import { Output, sentText } from "./output";
import type { NodePlan } from "./plan";
import { readForNode, sentState } from "./resent";
import { readValue, State } from "./state";

const { host } = sdk;

/** Returns the delta. */
export function runNode(node: NodePlan): string {
  if (!node.call) return runRouter(node);
  const sent = host.input();
  const item = sent === "null" ? undefined : decode(sent);
  const handedOn = sentState(node.owner.keys, item);
  const state = handedOn ?? new State(node.reads, readForNode);
  const input = sent === "null" || handedOn ? state.proxy : item;
  const output = begin(node, state, input);
  let result: unknown;
  let isHandled = false;
  try {
    const timeout = node.compiled.timeout?.runTimeout;
    result = timeout ? callWithTimeout(node, timeout, input, node.config) : (node.call as Callable)(input, node.config);
  } catch (thrown) {
    enterConfig(node.config);
    ({ result, isHandled } = recover(node, input, thrown));
  }
  output.add(result);
  if (output.forParent) {
    choose(PARENT, output.parentChoice(output.forParent));
    return "{}";
  }
  // An error handler's choices take the place of the node's edges.
  if (isHandled) chooseAll(node, output.goto ?? []);
  else if (output.goto || node.branches.length > 0) chooseAll(node, follow(node, output.delta, output.goto));
  return output.delta.toText();
}

/** Chooses what follows a node whose own function has not run. */
export function runRouter(node: NodePlan): string {
  const state = new State(node.owner.keys, readValue);
  chooseAll(node, follow(node, begin(node, state, state.proxy).delta));
  return "{}";
}

function begin(node: NodePlan, state: State, input: unknown): Output {
  const output = new Output(node, state);
  bridge.interrupt = interrupt;
  enterConfig(node.config);
  setTaskAccess({
    input,
    read(names, withWrites) {
      const keys = [...node.owner.keys].filter(([name]) => [names].flat().includes(name));
      const { proxy } = new State(new Map(keys), withWrites ? (key) => output.delta.valueOf(key) : readValue);
      return Array.isArray(names) ? proxy : proxy[names];
    },
    write: (writes) => output.add({ lg_name: "Command", update: writes }),
  });
  return output;
}

/** The node's edges, the choices of its commands, and those of its conditional edges, in LangGraph's order. */
function follow(node: NodePlan, delta: Delta, goto: Destination[] = []): Destination[] {
  const targets = (node.next as Destination[]).concat(goto);
  const read = (key: Key) => delta.valueOf(key);
  for (let index = 0; index < node.branches.length; index++) {
    const { call, ends } = node.branches[index];
    const result = sdk.settle(call(new State(node.owner.keys, read).proxy, node.config));
    const choices = Array.isArray(result) ? result : [result];
    for (let at = 0; at < choices.length; at++) {
      const choice = choices[at];
      const target = ends && !isSend(choice) ? ends[choice] : choice;
      if (!(target && typeof target === "string") && !isSend(target)) throw unknownChoice(choice, ends);
      targets.push(target);
    }
  }
  return targets;
}

function unknownChoice(choice: unknown, ends: object | undefined): string {
  const expected = ends ? `one of \`${Object.keys(ends).join("`, `")}\`` : "the name of a node";
  return `the node's conditional edge returned \`${sdk.inspect(choice)}\`, which is not ${expected}`;
}

function chooseAll(node: NodePlan, targets: Destination[]): void {
  if (targets.length === 0) choose(END, null);
  for (let index = 0; index < targets.length; index++) {
    const target = targets[index];
    if (typeof target === "string") choose(target, null);
    else if (!isSend(target))
      throw `a command's \`goto\` has \`${sdk.inspect(target)}\`, which is not a name or a \`Send\``;
    else if (target.timeout) throw `the \`Send\` to \`${target.node}\` has a \`timeout\`; set it on the node instead`;
    else choose(target.node, sentText(target.node, target.args, node.owner.nodes.get(target.node)));
  }
}

function choose(node: string, input: string | null): void {
  sdk.callHost(() => host.choose(node.toWellFormed(), input));
}
