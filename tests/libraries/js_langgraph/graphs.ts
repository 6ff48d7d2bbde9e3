// Programs whose results on Osier are checked by themselves: where it differs by design, and what it refuses.

import { dispatchCustomEvent } from "@langchain/core/callbacks/dispatch";
import { AIMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import {
  Annotation,
  BinaryOperatorAggregate,
  Command,
  END,
  entrypoint,
  InMemoryStore,
  interrupt,
  MemorySaver,
  MessageGraph,
  MessagesAnnotation,
  NodeInterrupt,
  Send,
  START,
  StateGraph,
  task,
} from "@langchain/langgraph";
import { createReactAgent } from "@langchain/langgraph/prebuilt";
import { ChatOpenAI } from "@langchain/openai";
import {
  createAgent,
  createMiddleware,
  humanInTheLoopMiddleware,
  initChatModel,
  modelCallLimitMiddleware,
} from "langchain";
import { z } from "zod";
import { chain, Log, list, note } from "./same";

export * from "./same";

const seed = () => ({ log: ["a", "b"], total: 1, value: { kept: true } });
const after = (action, ...rest) => chain(Log, seed, action, ...rest).compile();

export const returnsState = after((state) => {
  state.log.push("c");
  state.total += 2;
  state.value.added = true;
  return state;
});
export const returnsCopy = after((state) => ({ ...state, value: "new" }));
export const extendsCopy = after((state) => ({ ...state, log: [...state.log, "c"], total: state.total + 2 }));
export const statesAmount = after((state) => ({ ...state, total: 1 }));
export const assignsItems = after((state) => Object.assign(state, { log: ["c"] }));
export const assignsSum = after((state) => Object.assign(state, { total: 5 }));
export const repeatsItems = after((state) => ({ log: ["a", "b", state.log.length], total: state.total }));
export const removesItem = after((state) => {
  state.log.shift();
  return state;
});
export const keepsChange = after((state) => {
  state.log.push("lost");
  return { value: null };
});
const Child = Annotation.Root({ ...Log.spec, own: Annotation() });
const adding = chain(Child, () => ({ log: ["c"], total: 2, own: 1 })).compile({ checkpointer: new MemorySaver() });
export const returnsInvoked = after((state) => adding.invoke(state));
const handing = chain(Log, ({ log }) => new Command({ graph: Command.PARENT, update: { log: [...log, "c"] } }));
export const handsUp = after(handing.compile());
const copying = chain(Log, (state) => new Command({ graph: Command.PARENT, update: { ...state, value: "new" } }));
export const handsUpCopy = after(copying.compile());
export const nests = after(adding);

const wrap = (action) => async (state) => action(state);
const amount = (total) => ({ total });
const COPYING = {
  variable: (state) => {
    const total = 3;
    return { ...state, total };
  },
  helper: (state) => ({ ...state, ...amount(3) }),
  equalHelper: (state) => ({ ...state, ...amount(1) }),
  reversed: (state) => ({ ...state, total: 2 + state.total }),
  guarded: (state) => (state.total < 9 ? { ...state, total: 1 } : {}),
  guardedVariable: (state) => {
    const cost = state.log.length + 1;
    return state.total < 9 ? { ...state, total: cost } : {};
  },
  throughVariable: (state) => {
    const next = state.total + 2;
    return { ...state, total: Math.min(next, 9) };
  },
  logged: (state) => {
    console.log({ total: state.total });
    return { ...state, value: "new" };
  },
  printed: (state) => {
    console.log(state, JSON.stringify(state));
    return { log: ["a", "b"], total: 1, value: "new" };
  },
  wrapped: wrap((state) => ({ ...state, value: "new" })),
  wrappedAmount: wrap((state) => ({ ...state, total: 1 })),
  rest: ({ value, ...rest }) => ({ ...rest, value: value.kept }),
  json: (state) => Object.assign(JSON.parse(JSON.stringify(state)), { value: "new" }),
  cloned: (state) => {
    const clone = structuredClone(state);
    clone.log.push("c");
    return clone;
  },
  partOfClone: (state) => ({ value: structuredClone(state).value, total: 1 }),
  sent: (state) => new Command({ goto: new Send("worker", { ...state, job: "new" }) }),
  filtered: (state) => Object.assign(state, { log: state.log.filter((item) => item !== "a") }),
  assigned: (state) => Object.assign(state, state.total > 0 && { total: 5 }),
};
export const copies = chain(Log, seed, [(state, { context }) => COPYING[context.shape](state), { ends: ["worker"] }])
  .addNode("worker", ({ job, ...state }) => ({ ...state, value: job }))
  .compile();

const Merged = Annotation.Root({
  meta: Annotation({ reducer: (a, b) => ({ ...a, ...b }), default: () => ({ a: 1, b: 2, c: 3 }) }),
  value: Annotation(),
});
export const clearsEntries = chain(
  Merged,
  () => ({ meta: { a: undefined, absent: undefined } }),
  (state) => {
    delete state.meta.b;
    return state;
  },
  (state) => ({ value: JSON.stringify(state.meta) }),
).compile();

const Disguised = Annotation.Root({ log: Annotation({ reducer: (a, b) => (a ?? []).concat(b) }) });
export const customList = chain(Disguised, note("a"), (state) => ({ log: state.log.concat("b") })).compile();

const Twin = Annotation.Root({ log: Annotation({ reducer: (old, added) => (old ?? []).concat(added) }) });
const Unlike = Annotation.Root({ log: Annotation({ reducer: (a, b) => [...(a ?? []), ...b] }) });
export const twinReducers = chain(Disguised, note("a"), chain(Twin, note("b")).compile()).compile();
export const unlikeReducers = chain(Disguised, note("a"), chain(Unlike, note("b")).compile()).compile();

export const editsMessages = chain(MessagesAnnotation, (state) => {
  state.messages[1].content = "edited";
  return { messages: [...state.messages, new AIMessage("added")] };
}).compile();

const post = (text: string) => fetch(`${process.env.SERVICE}/echo`, { method: "POST", body: text });

const postsInside = chain(Log, async () => {
  await post("inner");
  return { value: interrupt("inner?") };
}).compile({ checkpointer: new MemorySaver() });
export const posts = chain(Log, async () => {
  await post("outer");
  return { log: [interrupt("outer?"), (await postsInside.invoke({})).value] };
}).compile();

export const postsThenFails = chain(Log, [
  async (_, { executionInfo }) => {
    await post("once");
    if (executionInfo.nodeAttempt === 1) throw new Error("flaky");
    return { value: executionInfo.nodeAttempt };
  },
  { retryPolicy: { initialInterval: 1, jitter: false } },
]).compile();

const fetchOnce = async () => ({ log: [(await fetch(`${process.env.SERVICE}/echo`)).status] });
export const cached = chain(Log, [fetchOnce, { cachePolicy: { ttl: 60 } }]).compile({ cache: {} });

export const breakpoints = new StateGraph(Log)
  .addNode("check", (state) => {
    if (state.value === "unchecked") throw new NodeInterrupt("check it");
  })
  .addNode("yes", note("yes"))
  .addNode("no", note("no"))
  .addEdge(START, "check")
  .addConditionalEdges("check", (state) => (state.value === "good" ? "yes" : "no"))
  .compile({ interruptBefore: ["yes", "no"] });

export const sendsNull = new StateGraph(Log)
  .addNode("take", (item) => ({ log: [item] }))
  .addConditionalEdges(START, () => new Send("take", null))
  .compile();

export const namespaces = chain(Log, async (_, { store }) => {
  for (const path of ["a/x/1", "a/y/1", "b/x/2"]) await store.put(path.split("/"), "key", {});
  const queries = [{ suffix: ["1"], offset: 1 }, { prefix: ["*", "x"] }, { maxDepth: 1, limit: 2 }];
  return { log: await Promise.all(queries.map(async (query) => (await store.listNamespaces(query)).join(" "))) };
}).compile();

export const searches = chain(Log, async (_, { store }) => {
  await store.put(["drinks"], "coffee", { text: "coffee" }, false);
  await store.put(["drinks"], "tea", { name: "green tea" }, ["name"]);
  const found = await store.search(["drinks"], { query: "leaves" });
  return { log: found.map(({ key, score }) => [key, score > 0.99]) };
}).compile();

const ownStore = new InMemoryStore();
ownStore.put(["facts"], "sky", { colour: "blue" });
export const usesOwnStore = chain(
  Log,
  () => ownStore.put(["facts"], "grass", { colour: "green" }),
  async (_, { store }) => ({ log: (await store.search(["facts"])).map((item) => item.value.colour) }),
).compile({ store: ownStore });

export const readsValue = chain(Log, (state) => ({ log: [state.value] })).compile();

export const endless = chain(Log, note("again")).addEdge("n0", "n0").compile().withConfig({ recursionLimit: 3 });

export const builder = chain(Log, note("builder"));
export const promised = Promise.resolve(chain(Log, note("promised")).compile());
export const plainFactory = async () => chain({ log: list() }, note("made")).compile();
export function factory({ configurable: { greeting = "none", extra } }) {
  const Product = Annotation.Root({ log: list(), product: Annotation({ reducer: (a, b) => a * b, default: () => 2 }) });
  return chain(Product, () => ({ log: [greeting], product: 3 }), ...(extra ? [note("extra")] : [])).compile();
}

const weather = tool(
  async ({ city }, { writer }) => {
    writer?.({ looking: city });
    await dispatchCustomEvent("looked", { city });
    return `sunny in ${city}`;
  },
  { name: "weather", description: "Gives the weather.", schema: z.object({ city: z.string() }) },
);
const model = new ChatOpenAI({ model: "gpt-4o", maxRetries: 0 });

export const reactAgent = createReactAgent({ llm: model, tools: [weather], prompt: "Be brief." });
export const agent = createAgent({ model: "gpt-4o", tools: [weather], systemPrompt: "Be brief." });

const counting = createMiddleware({
  name: "Counting",
  stateSchema: z.object({ turns: z.number().default(0) }),
  contextSchema: z.object({ user: z.string() }),
  beforeModel: (state) => ({ turns: state.turns + 1 }),
  wrapModelCall: (request, handler) => handler({ ...request, systemPrompt: `Help ${request.runtime.context.user}.` }),
  wrapToolCall: async (request, handler) => Object.assign(await handler(request), { content: "wrapped" }),
});
export const guardedAgent = createAgent({
  model,
  tools: [weather],
  middleware: [
    counting,
    humanInTheLoopMiddleware({ interruptOn: { weather: true } }),
    modelCallLimitMiddleware({ runLimit: 5 }),
  ],
});
export const limitedAgent = createAgent({
  model,
  tools: [weather],
  middleware: [modelCallLimitMiddleware({ runLimit: 1, exitBehavior: "end" })],
});
export const delegates = chain(MessagesAnnotation, (state) => agent.invoke(state)).compile();
export const missingProvider = chain(Log, () => initChatModel("anthropic:claude")).compile();

export const undeclared = chain(Log, () => ({ totl: 1 })).compile();
export const unstorable = chain(Log, () => ({ value: { model } })).compile();
export const badRoute = chain(Log, note("a"))
  .addConditionalEdges("n0", () => "sideways", { up: END })
  .compile();
export const badGoto = chain(Log, () => new Command({ goto: "nowhere" })).compile();
export const badWrite = chain(z.object({ size: z.number() }), () => ({ size: "large" })).compile();
export const noParent = chain(Log, () => new Command({ graph: Command.PARENT })).compile();
export const callsTask = chain(Log, () => task("double", (n: number) => n * 2)(1)).compile();
export const throws = chain(Log, function explode() {
  throw new RangeError("too far");
}).compile();

class Tally extends BinaryOperatorAggregate {}
export const functional = entrypoint("functional", () => 1);
export const rootState = new MessageGraph().addNode("a", () => []).addEdge(START, "a");
export const ownChannel = chain({ tally: new Tally((a, b) => a + b) }, () => ({})).compile();
export const semanticStore = chain(Log, note("a")).compile({ store: new InMemoryStore({ index: { dims: 2 } }) });
export const keptSubgraph = chain(Log, chain(Log, note("a")).compile({ checkpointer: true })).compile();
export const randomDefault = () =>
  chain({ id: Annotation({ reducer: (_, b) => b, default: Math.random }) }, () => ({}));
