// Programs that give the same result on LangGraph.js and on Osier. `reference.js` runs them on LangGraph.js.

import { Document } from "@langchain/core/documents";
import { AIMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage } from "@langchain/core/messages";
import { RunnableLambda } from "@langchain/core/runnables";
import { tool } from "@langchain/core/tools";
import {
  Annotation,
  Command,
  END,
  getConfig,
  getCurrentTaskInput,
  getStore,
  interrupt,
  MessagesAnnotation,
  MessagesValue,
  messagesStateReducer,
  Overwrite,
  pushMessage,
  REMOVE_ALL_MESSAGES,
  ReducedValue,
  Send,
  START,
  StateGraph,
  StateSchema,
} from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { registry } from "@langchain/langgraph/zod";
import { z } from "zod";

export const list = () => Annotation<unknown[]>({ reducer: (a, b) => a.concat(b), default: () => [] });
export const Log = Annotation.Root({
  log: list(),
  total: Annotation<number>({ reducer: (a, b) => a + b, default: () => 0 }),
  value: Annotation<unknown>(),
});
export const note = (text: string) => () => ({ log: [text] });

/** A graph that runs these functions in order, as the nodes `n0`, `n1` and so on. */
export function chain(state, ...actions) {
  const builder = new StateGraph(state).addSequence(actions.map((action, index) => [`n${index}`, ...[action].flat()]));
  return builder.addEdge(START, "n0");
}

const outer = 100;
const Reducers = Annotation.Root({
  concat: list(),
  spread: Annotation({ reducer: (old, added) => [...old, ...added], default: () => ["first"] }),
  sum: Annotation({
    reducer(left, right) {
      return left + right;
    },
    default: () => 10,
  }),
  merge: Annotation({ reducer: (a, b) => ({ ...a, ...b }), default: () => ({}) }),
  most: Annotation({ reducer: (a, b) => Math.max(a, b), default: () => 0 }),
  prepend: Annotation({ reducer: (a, b) => b.concat(a), default: () => [] }),
  text: Annotation({ reducer: (a, b) => a + b, default: () => "" }),
  latest: Annotation({ reducer: (a, b) => b ?? a }),
  closure: Annotation({ reducer: (a, _b) => a + outer, default: () => 0 }),
  set: Annotation({ reducer: (a, b) => new Set([...a, ...b]), default: () => new Set() }),
  value: Annotation(),
});
const writeAll = (n: number) => () => ({
  ...{ concat: n, spread: new Set([n]), sum: n / 2, merge: { [`k${n}`]: n }, most: 3 - n },
  ...{ prepend: [n], text: `${n}`, latest: n === 1 ? n : null, closure: n, set: [n, 7] },
});
export const reducers = new StateGraph(Reducers)
  .addNode("one", writeAll(1))
  .addNode("two", writeAll(2))
  .addNode("last", ({ set, ...rest }) => ({ value: [rest, [...set]], spread: new Overwrite(["only"]), set: [] }))
  .addEdge(START, "one")
  .addEdge(START, "two")
  .addEdge(["one", "two"], "last")
  .compile({ name: "reducers" });

export const routing = new StateGraph(Log)
  .addNode("count", () => ({ total: 1, log: ["count"] }))
  .addNode("side", note("side"))
  .addNode("work", async (item) => ({ log: [await Promise.resolve(item.when?.getUTCFullYear() ?? item)] }))
  .addNode("jump", () => new Command({ update: { log: ["jump"] }, goto: ["far", new Send("work", 7)] }), {
    ends: ["far", "work"],
  })
  .addNode("near", note("near"))
  .addNode("far", note("far"))
  .addNode("summary", (state) => ({ value: state.log.length }), { defer: true })
  .addConditionalEdges(START, (state) => (state.total === 0 ? "count" : END))
  .addEdge("count", "side")
  .addEdge("side", "summary")
  .addConditionalEdges("count", async (state) => (state.total < 2 ? "again" : "on"), { again: "count", on: "jump" })
  .addEdge("jump", "near")
  .addConditionalEdges("near", () => [new Send("work", { when: new Date(0) })])
  .compile();

class Account {
  balance = 5;
  get doubled() {
    return this.balance * 2;
  }
}

export const values = chain(
  Log,
  () => ({
    value: {
      date: new Date(86_400_000),
      map: new Map([[1, new Set(["a"])]]),
      bytes: new Uint8Array([1, 2]),
      big: 2n ** 70n,
      large: 2 ** 60,
      odd: [Number.NaN, undefined, /a/g, new URL("https://example.com/a"), new RangeError("far")],
      document: new Document({ pageContent: "text", metadata: { page: 1 } }),
      account: new Account(),
      message: new ToolMessage({ content: "c", tool_call_id: "1", artifact: new Date(0) }),
      lookalikes: [
        { __type__: "Date", __value__: 5 },
        { type: "ai", content: "", additional_kwargs: {}, response_metadata: {} },
      ],
    },
  }),
  ({ value: { date, map, bytes, big, large, odd, document, account, message, lookalikes } }) => ({
    value: null,
    log: [
      ...[date.getUTCDate(), map.get(1).has("a"), bytes[1], String(big + 1n), typeof large, odd.map(String)],
      ...[document instanceof Document, document.metadata, account.doubled, lookalikes[0].__value__],
      ...[message instanceof ToolMessage, message.artifact.getTime(), "getType" in lookalikes[1]],
    ],
  }),
).compile();

const Chat = Annotation.Root({ ...MessagesAnnotation.spec, log: list() });
const shown = (state) => ({ log: [state.messages.map((message) => `${message.constructor.name}:${message.text}`)] });

export const messages = chain(
  Chat,
  () => ({ messages: ["plain", ["ai", "pair"], { role: "system", content: "rule", id: "s" }] }),
  shown,
  (state) => ({
    messages: [new RemoveMessage({ id: state.messages[1].id }), new SystemMessage({ id: "s", content: "new" })],
  }),
  (state) => {
    pushMessage(new AIMessage({ id: "p", content: "pushed" }));
    return { log: [state.messages[0] instanceof HumanMessage, state.messages[0].toJSON().kwargs.content] };
  },
  shown,
  (state) => ({ messages: [new RemoveMessage({ id: REMOVE_ALL_MESSAGES }), state.messages[0]] }),
).compile();

const looks = [
  (all) => [all.length, all.at(-1).content, all[all.length] ?? null],
  (all) => all.map((message) => message.content),
  (all) => [...all].concat(all.slice(-1)).map((message) => message.content),
  (all) => [all.reverse()[0].content, all.reverse().length, Object.keys(all)],
];
export const edgesSeeMessages = new StateGraph(Chat)
  .addNode("add", () => ({ messages: new AIMessage({ id: "a", content: "added" }) }))
  .addNode("edit", () => ({ messages: new AIMessage({ id: "a", content: "edited" }) }))
  .addNode("show", ({ seen }) => ({ log: [seen] }))
  .addEdge(START, "add")
  .addEdge("add", "edit")
  .addConditionalEdges("add", ({ messages }) => new Send("show", { seen: looks.map((look) => look(messages)) }))
  .addConditionalEdges("edit", ({ messages }) => new Send("show", { seen: looks[1](messages) }))
  .compile();

const lastThree = (old, added) => messagesStateReducer(old, added).slice(-3);
export const windowed = chain(
  Annotation.Root({ messages: Annotation({ reducer: lastThree, default: () => [] }) }),
  ...["a", "b", "c"].map((text) => () => ({ messages: [new AIMessage(text)] })),
).compile();

const ZodState = z.object({
  name: z.string(),
  size: z.number().default(3),
  upper: z
    .string()
    .transform((text) => text.toUpperCase())
    .optional(),
  tags: z.array(z.string()).register(registry, {
    reducer: { schema: z.string(), fn: (tags, tag) => [...tags, tag] },
    default: () => ["old"],
  }),
});
export const zod = chain(ZodState, (state) => ({ upper: state.name, tags: `size ${state.size}` })).compile();

const Schema = new StateSchema({
  messages: MessagesValue,
  name: z.string(),
  mood: z.enum(["good", "bad"]).default("good"),
  count: new ReducedValue(z.number().default(1), { inputSchema: z.number(), reducer: (a, b) => a * b }),
});
export const schema = chain(
  Schema,
  (state) => ({ count: 3, messages: [new AIMessage(`${state.name} is ${state.mood}`)] }),
  () => ({ count: 4, mood: "bad" }),
).compile();

const Question = Annotation.Root({ name: Annotation() });
const Answer = Annotation.Root({ answer: Annotation() });
const Private = Annotation.Root({ secret: Annotation() });
export const schemas = new StateGraph({ input: Question, output: Answer })
  .addNode("hide", (state) => ({ secret: `${state.name}!` }))
  .addNode("show", (state) => ({ answer: { ...state } }), { input: Private })
  .addEdge(START, "hide")
  .addEdge("hide", "show")
  .compile();

const leaving = new StateGraph(Chat)
  .addNode("leave", (state) => {
    const update = { messages: [...state.messages, new AIMessage("handed over")] };
    return new Command({ graph: Command.PARENT, goto: "after", update });
  })
  .addEdge(START, "leave")
  .compile();
const replying = chain(MessagesAnnotation, (state) => ({
  messages: [["ai", `saw ${state.messages.length}`]],
})).compile();

export const subgraphs = new StateGraph(Chat)
  .addNode("reply", replying)
  .addNode("leaving", leaving, { ends: ["after"] })
  .addNode("after", () => new Command({ goto: [new Send("again", { messages: ["sent"], other: 1 })] }), {
    ends: ["again"],
  })
  .addNode("again", replying)
  .addEdge(START, "reply")
  .addConditionalEdges("reply", (state) => (state.messages.length === 2 ? "leaving" : END))
  .compile();

export const invoked = new StateGraph(Chat)
  .addNode("call", async (state) => ({ log: [(await replying.invoke(state)).messages.at(-1).content] }))
  .addNode("escape", (state) => leaving.invoke(state), { ends: ["after"] })
  .addNode(
    "after",
    RunnableLambda.from(() => "piped").pipe((text) => ({ log: [text] })),
  )
  .addEdge(START, "call")
  .addEdge("call", "escape")
  .compile();

const asking = chain(Log, () => ({ value: interrupt({ from: "subgraph" }) })).compile();
export const interrupts = chain(
  Log,
  () => ({ log: [interrupt("first"), interrupt("second")] }),
  async () => ({ log: [(await asking.invoke({})).value] }),
).compile();

const Context = z.object({ user: z.string(), tone: z.string().default("dry") });
export const configured = new StateGraph(Log, Context)
  .addNode(
    "look",
    async (_, runtime) => {
      await new Promise((resolve) => setTimeout(resolve, 1));
      const { configurable, metadata, tags } = getConfig();
      const { user, model, thread_id } = configurable;
      const { langgraph_node, team } = metadata;
      return {
        log: [runtime.context, user, model, thread_id, langgraph_node, team, tags[0], getCurrentTaskInput().total],
      };
    },
    { metadata: { team: "blue" } },
  )
  .addEdge(START, "look")
  .compile()
  .withConfig({ configurable: { user: "nobody", model: "small" }, tags: ["tagged"] });

export const stored = chain(
  Log,
  async (_, { store }) => {
    for (const n of [1, 2, 3]) await store.put(["users", n < 3 ? "ann" : "bob"], `k${n}`, { n, odd: n % 2 === 1 });
    await store.put(["other"], "gone", { n: 0 });
    await store.delete(["other"], "gone");
  },
  async () => {
    const store = getStore();
    const keys = async (...query) => (await store.search(...query)).map((item) => item.key);
    const { value, namespace, createdAt } = await store.get(["users", "ann"], "k2");
    return {
      log: [
        ...[value, namespace, createdAt instanceof Date, await store.get(["users"], "k2")],
        ...[await keys(["users"], { filter: { odd: true } }), await keys([], { filter: { n: { $gt: 1 } }, offset: 1 })],
      ],
    };
  },
).compile();

const QUICK = { initialInterval: 1, jitter: false, logWarning: false };
function failTwice(_, { executionInfo: { nodeAttempt } }) {
  if (nodeAttempt < 3) throw new Error(`attempt ${nodeAttempt}`);
  return { log: [nodeAttempt] };
}
const report = (_, { node, error }) => ({ log: [`${node}: ${error.name === "Error" ? error.message : error.name}`] });
const onward = (goto: string) => (state, failure) => new Command({ update: report(state, failure), goto });

export const failures = new StateGraph(Log)
  .addNode("retried", failTwice, { retryPolicy: QUICK })
  .addNode("exhausted", failTwice, { retryPolicy: { ...QUICK, maxAttempts: 2 }, errorHandler: onward("refused") })
  .addNode("refused", failTwice, { retryPolicy: { ...QUICK, retryOn: () => false }, errorHandler: onward("slow") })
  .addNode("slow", () => new Promise((resolve) => setTimeout(resolve, 2000)), { timeout: 20, errorHandler: report })
  .addNode("skipped", note("skipped"))
  .addEdge(START, "retried")
  .addEdge("retried", "exhausted")
  .addEdge("slow", "skipped")
  .compile();

const Numbers = z.object({ a: z.number(), b: z.number() });
const add = tool(({ a, b }) => a + b, { name: "add", description: "Adds.", schema: Numbers });
const record = tool(
  ({ a }, { toolCallId, state }) => {
    const messages = [new ToolMessage({ content: "noted", tool_call_id: toolCallId })];
    return new Command({ update: { log: [a, state.messages.length, interrupt("sure?")], messages } });
  },
  { name: "record", description: "Records.", schema: Numbers },
);
const calls = ["add", "record", "absent"].map((name) => ({ id: name, name, args: { a: 2, b: 3 } }));
export const tools = chain(
  Chat,
  () => ({ messages: new AIMessage({ content: "", tool_calls: calls }) }),
  new ToolNode([add, record]),
).compile();
