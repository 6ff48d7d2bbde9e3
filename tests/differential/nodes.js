/**
 * The node behind every random graph. `run_node` in with_langgraph.py is its twin.
 *
 * @type {import("osier").Node<any, import("osier").Ctx<number | null, any>>}
 */
export function node(state, ctx) {
  const { name, writes, overwrites, asks, choices } = ctx.config;
  // LangGraph gives a fan-out task its item in place of the state, so such a task reads nothing else.
  let seen = ctx.input ?? (state.total * 7 + state.log.length * 3 + state.peak + state.last + state.chat.length) % 97;
  if (asks) seen += Number(ctx.interrupt(`${name} saw ${seen}`));

  const mark = `${name}${seen}`;
  const values = {
    total: seen % 5,
    peak: seen,
    last: seen,
    items: [seen, seen + 1, seen + 2].slice(0, seen % 4),
    tags: [seen % 6, seen % 4],
    table: { [`k${seen % 3}`]: mark },
    chat: [{ role: "user", content: mark, id: `m${seen % 4}` }],
  };
  const delta = { log: [mark], fuel: -1 };
  for (const key of writes) delta[key] = key === overwrites ? { __overwrite__: values[key] } : values[key];

  for (const [target, item] of choices[seen % choices.length] ?? []) {
    if (item === undefined) ctx.goto(target);
    else ctx.send(target, item);
  }
  return delta;
}
