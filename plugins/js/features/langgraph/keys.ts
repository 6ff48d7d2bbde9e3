/** Works out which of the host's reducers stands for each of a graph's channels. */

import { type Builder, type Channel, library, type Operator, type StandardSchema } from "./library";
import { type BuiltIn, recognize } from "./reducers";
import { schemaOf } from "./schemas";

export interface Key {
  name: string;
  channel: Channel;
  /** With `custom` the host calls `fold`. So it does with `last`, which unlike `replace` takes several writes in a step. */
  reducer: BuiltIn | "custom" | "last" | "messages" | "replace" | "union";
  scope?: "run" | "step";
  /** Whether it may hold messages in Osier's form, as it does if a graph around its own has it as a key of messages. */
  holdsMessages: boolean;
  /** The program's reducer, if it has one. */
  operator?: Operator;
  /** The schema of its whole value, if each write replaces that. */
  schema?: StandardSchema;
  normalize?(write: unknown): unknown;
}

export function readKey(builder: Builder, name: string, parentKey: Key | undefined): Key {
  const channel = builder.channels[name];
  const key = { name, channel, ...readChannel(name, channel) };
  return {
    ...key,
    holdsMessages: key.reducer === "messages" || (parentKey?.holdsMessages ?? false),
    schema: key.reducer === "replace" ? schemaOf(builder, name) : undefined,
  };
}

function readChannel(name: string, channel: Channel): Pick<Key, "normalize" | "operator" | "reducer" | "scope"> {
  if (name === "__root__") {
    throw "its state is one value, as in a `MessageGraph`; give it keys, such as with `MessagesAnnotation`";
  }
  if (typeof channel.update !== "function") throw `the key \`${name}\` is a managed value, which is not supported`;
  // A subclass inherits the name of its kind, but may behave in any way.
  const isSubclass = "update" in Object.getPrototypeOf(Object.getPrototypeOf(channel));
  const single = channel.guard ? "replace" : "last";
  switch (isSubclass ? undefined : channel.lc_graph_name) {
    case "LastValue":
      return { reducer: "replace" };
    case "AnyValue":
    case "EphemeralValue":
      return { reducer: single, scope: "step" };
    case "UntrackedValue":
      return { reducer: single, scope: "run" };
    case "Topic":
      return {
        reducer: channel.unique ? "union" : "append",
        scope: channel.accumulate ? undefined : "step",
        normalize: (write) => [write].flat(),
      };
    case "DeltaChannel": {
      const reducer = channel.reducer === library.langgraph.messagesDeltaReducer ? "messages" : "custom";
      return { reducer, operator: channel.reducer };
    }
    case "BinaryOperatorAggregate": {
      const operator = channel.operator as Operator;
      if (operator === library.langgraph.messagesStateReducer) return { reducer: "messages", operator };
      const known = recognize(operator);
      if (known?.suits(channel.value)) return { reducer: known.name, operator, normalize: known.normalize };
      return { reducer: "custom", operator };
    }
    default:
      throw `the key \`${name}\` is a channel of the class \`${channel.constructor.name}\`, which is not supported`;
  }
}

/** Whether a write is the key's new value, as opposed to something that is combined with its old one. */
export function replaces(key: Key): boolean {
  return key.reducer === "replace" || key.reducer === "last";
}

/** The key's value after a write, by the program's own reducer. That may change `current`. */
export function fold(key: Key, current: unknown, write: unknown): unknown {
  if (replaces(key)) return write;
  if (key.channel.operator && current !== undefined) return key.channel.operator(current, write);
  const channel = key.channel.fromCheckpoint(current);
  channel.update([write]);
  return channel.get();
}
