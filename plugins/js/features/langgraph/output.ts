/** Turns what a node returned into writes and choices. */

import { encode, toText } from "./codec";
import { Delta } from "./delta";
import { invokedKeys } from "./invoked";
import { type Key, replaces } from "./keys";
import { type Command, type Destination, isCommand, isObject, isSend, PARENT } from "./library";
import type { NodePlan } from "./plan";
import { extendsRead, type Origin, originOf, UNCHANGED, withoutResent } from "./resent";
import type { State } from "./state";

export class Output {
  readonly delta = new Delta();
  /** The nodes that it chose, if it returned a command or a `Send`. */
  goto: Destination[] | undefined;
  /** The commands for the graph around the node's own. */
  forParent: Command[] | undefined;
  readonly #node: NodePlan;
  readonly #state: State;

  constructor(node: NodePlan, state: State) {
    this.#node = node;
    this.#state = state;
  }

  add(result: unknown): void {
    if (!result) return;
    if (result === this.#state.proxy) this.#addUpdate(result);
    else if (isCommand(result)) this.#addCommand(result);
    else if (isSend(result)) this.#addChoices(result);
    else if (Array.isArray(result) && result.some(isCommand)) for (const item of result) this.add(item);
    else if (isObject(result) && !Array.isArray(result)) this.#addUpdate(result);
    else
      throw `the node returned ${Array.isArray(result) ? "a list" : `a ${typeof result}`}; return an object or a \`Command\``;
  }

  #addCommand(command: Command): void {
    if (command.graph === PARENT) {
      this.forParent = [...(this.forParent ?? []), command];
      return;
    }
    if (command.update != null) this.#addUpdate(command.update);
    this.#addChoices(command.goto ?? []);
  }

  #addChoices(goto: Destination | Destination[]): void {
    this.goto = (this.goto ?? []).concat(goto);
  }

  #addUpdate(update: unknown): void {
    const state = this.#state;
    const origin = originOf(update, state, this.#node.call);
    const entries = origin === "state" ? state.touched() : entriesOf(update);
    for (let index = 0; index < entries.length; index++) {
      const name = entries[index][0];
      const key = this.#node.owner.keys.get(name);
      let write = entries[index][1];
      if (key === undefined) {
        if (write !== undefined && !invokedKeys?.has(name)) throw undeclared(name, this.#node.owner.keys);
        continue;
      }
      write = withoutResent(key, write, origin, state, this.#node.call);
      if (write !== UNCHANGED) this.write(key, write);
    }
  }

  write(key: Key, write: unknown): void {
    if (write === undefined && replaces(key) && !this.delta.isSet(key)) return;
    const { validate } = this.#node;
    if (!validate || key.reducer === "messages") {
      this.delta.add(key, write);
      return;
    }
    let checked: [string, unknown][];
    try {
      checked = sdk.settle(validate({ [key.name]: write })) as [string, unknown][];
    } catch (error) {
      throw `the write to \`${key.name}\` does not match its schema: ${(error as Error).message}`;
    }
    this.delta.add(key, checked[0][1]);
  }

  #includesRead(key: Key, write: unknown, origin: Origin): boolean {
    if (key.reducer === "append") return extendsRead(key.name, write);
    return key.reducer === "sum" && withoutResent(key, write, origin, this.#state, this.#node.call) !== write;
  }

  /** The input of the choice by which a subgraph's task writes to its parent and chooses there. */
  parentChoice(commands: Command[]): string {
    const { keys, parent } = this.#node.owner;
    if (!parent) throw "the node returned a command for `Command.PARENT`, but its graph is not within another";
    const delta = new Delta();
    // From the writes to these keys, the host takes away what the parent has already.
    const whole: string[] = [];
    for (const update of commands.map((command) => command.update ?? {})) {
      const origin = originOf(update, this.#state, this.#node.call);
      for (const [name, write] of entriesOf(update)) {
        const key = parent.keys.get(name);
        if (key) delta.add(key, write);
        else if (write !== undefined && !keys.has(name) && !invokedKeys?.has(name)) throw undeclared(name, parent.keys);
        if (key && this.#includesRead(key, write, origin)) whole.push(name);
      }
    }
    const choices = commands
      .flatMap(({ goto }) => goto ?? [])
      .map((target) => {
        if (!isSend(target)) return JSON.stringify({ node: target });
        return `{"node":${JSON.stringify(target.node)},"input":${sentText(target.node, target.args, parent.nodes.get(target.node))}}`;
      });
    return `{"delta":${delta.toText()},"goto":[${choices}],"whole":${JSON.stringify(whole)}}`;
  }
}

/** A command's update is an object or a list of pairs. */
function entriesOf(update: unknown): [string, unknown][] {
  if (!Array.isArray(update) && isObject(update)) return Object.entries(update);
  if (Array.isArray(update) && update.every((pair) => Array.isArray(pair) && pair.length === 2)) return update;
  throw "a command's `update` must be an object of state keys";
}

function undeclared(name: string, keys: Map<string, Key>): string {
  return `the node wrote \`${name}\`, which is not a key of its state; the keys are \`${[...keys.keys()].join("`, `")}\``;
}

/** The input of a task that is sent `item`. A subgraph takes it as writes to its input keys, and drops the others. */
export function sentText(name: string, item: unknown, target: NodePlan | undefined): string {
  const subgraph = target?.subgraph;
  if (subgraph) {
    const delta = new Delta();
    for (const [name, write] of Object.entries(isObject(item) ? item : {})) {
      const isInput = Object.hasOwn(subgraph.graph.builder._inputDefinition, name);
      if (isInput && write !== undefined) delta.add(subgraph.keys.get(name) as Key, write);
    }
    return delta.toText();
  }
  try {
    // An input of `null` would mean that the task was not sent.
    return item === null ? '{"__type__":"null","__value__":null}' : toText(encode(item));
  } catch (error) {
    throw `the item sent to \`${name}\` is not valid: ${(error as Error).message}`;
  }
}
