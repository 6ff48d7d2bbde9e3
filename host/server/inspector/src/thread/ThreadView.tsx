import { useMemo } from "preact/hooks";
import { endpoint, useAction, useLoad } from "../api";
import { Badge, Loaded, Problem } from "../parts/basics";
import { GraphMap } from "../parts/GraphMap";
import { Questions } from "../parts/Question";
import { RunForm } from "../parts/RunForm";
import { here, href, type Route } from "../route";
import { cancel, resume, type Target, useDrafts, useStateAt } from "../runs";
import type { Graph, Steps, ThreadState } from "../types";
import { branchOf, progressOf } from "./branch";
import { Chat } from "./Chat";
import { Checkpoints } from "./Checkpoints";
import { StateView } from "./StateView";
import { Timeline } from "./Timeline";

export function ThreadView({ graph, thread, route }: { graph: Graph; thread: string; route: Route }) {
  const target = useMemo(() => ({ graph: graph.name, thread }), [graph.name, thread]);
  const now = useLoad<ThreadState>(endpoint("state", target), 1000);
  const isRunning = now.data?.status === "running";
  // The fragment is not sent. It has the page loaded again whenever the thread moves.
  const version = `#${now.data?.checkpoint} ${now.data?.status} ${now.data?.interrupts.length}`;
  const path = endpoint("steps", { ...target, around: route.at });
  const page = useLoad<Steps>(now.data ? path + version : null, isRunning ? 300 : undefined, thread);
  return (
    <Loaded from={now}>
      {(now) => <Loaded from={page}>{(page) => <Thread {...{ graph, target, route, now, page }} />}</Loaded>}
    </Loaded>
  );
}

interface Props {
  graph: Graph;
  target: Target;
  route: Route;
  now: ThreadState;
  page: Steps;
}

function Thread({ graph, target, route, now, page }: Props) {
  const past = route.at === page.head ? undefined : route.at;
  const then = useStateAt(target, past);
  const shown = past ? then : { data: now };
  const branch = useMemo(
    () => branchOf(page, past ?? page.head, past ? undefined : now.status),
    [page, past, now.status],
  );
  const progress = useMemo(() => progressOf(graph, branch), [graph, branch]);
  const drafts = useDrafts(target, now.status === "running");
  const chatKey = graph.keys.find((key) => key.reducer === "messages")?.name;
  const tabs = [...(chatKey ? ["chat"] : []), "timeline", "state", "checkpoints", "run"];
  const tab = tabs.find((name) => name === route.tab) ?? tabs[0];
  const link = (node: string) => {
    const task = branch.tasks.findLast(({ name }) => name === node);
    return task ? here({ tab: "timeline", task: task.id }) : href({ graph: graph.name, view: "plugins", node });
  };
  return (
    <>
      <Heading target={target} now={now} />
      <div class="split">
        <GraphMap graph={graph} route={route} progress={progress} link={link} />
        <div class="stack">
          {past && (
            <p class="notice row spread">
              <span>Looking at checkpoint {past}.</span>
              <a href={here({ at: undefined, task: undefined, versus: undefined })}>Back to the latest</a>
            </p>
          )}
          {!past && (now.status === "paused" || (now.status === "running" && now.interrupts.length > 0)) && (
            <Questions target={target} interrupts={now.interrupts} isRunning={now.status === "running"} />
          )}
          {!past && <Problem text={now.error?.message} />}
          <section class="card stack">
            <nav class="tabs" aria-label="Thread">
              {tabs.map((name) => (
                <a key={name} href={here({ tab: name })} aria-current={name === tab && "page"}>
                  {name}
                </a>
              ))}
            </nav>
            {tab === "chat" && chatKey && (
              <Loaded from={shown}>
                {({ state }) => (
                  <Chat {...{ target, chatKey, state, drafts }} canSend={!past && now.status === "done"} />
                )}
              </Loaded>
            )}
            {tab === "timeline" && <Timeline target={target} tasks={branch.tasks} picked={route.task} />}
            {tab === "state" && (
              <Loaded from={shown}>
                {({ state }) => <StateView {...{ graph, target, state }} picked={route.key} head={now.checkpoint} />}
              </Loaded>
            )}
            {tab === "checkpoints" && <Checkpoints target={target} page={page} route={route} />}
            {tab === "run" && <RunForm graph={graph} thread={target.thread} />}
            {page.older && (tab === "timeline" || tab === "checkpoints") && (
              <a href={here({ at: page.older, task: undefined })}>Older checkpoints</a>
            )}
          </section>
        </div>
      </div>
    </>
  );
}

function Heading({ target, now }: { target: Target; now: ThreadState }) {
  const action = useAction();
  const [title, work] = now.status === "running" ? (["Cancel", cancel] as const) : (["Resume", resume] as const);
  return (
    <>
      <div class="row">
        <h1>{now.thread}</h1>
        <output aria-label="Status">
          <Badge status={now.status} />
        </output>
        <span class="hint grow">{now.next.length > 0 && `next: ${[...new Set(now.next)].join(", ")}`}</span>
        {(now.status === "running" || now.status === "failed") && (
          <button type="button" disabled={action.isBusy} onClick={() => action.run(() => work(target))}>
            {title}
          </button>
        )}
      </div>
      <Problem text={action.error} />
    </>
  );
}
