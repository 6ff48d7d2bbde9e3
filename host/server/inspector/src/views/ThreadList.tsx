import { endpoint, useLoad } from "../api";
import { clip, moment, nodePath } from "../format";
import { Badge, Loaded, Pager, submitted } from "../parts/basics";
import { go, here, href, type Route } from "../route";
import type { Summary, Threads } from "../types";

const PAGE = 50;

export function useThreads(route: Route, size: number, filter: { graph?: string; status?: string }) {
  const page = Math.max(0, Number.parseInt(route.page ?? "", 10) || 0);
  const path = endpoint("threads", { ...filter, limit: String(size), offset: String(page * size) });
  return { page, threads: useLoad<Threads>(path, 2000) };
}

export function ThreadList({ graph, route }: { graph: string; route: Route }) {
  const { page, threads } = useThreads(route, PAGE, { graph, status: route.status });
  return (
    <>
      <div class="row spread">
        <h1>Threads</h1>
        <form onSubmit={submitted(({ thread }) => go(href({ graph, thread })))}>
          <input name="thread" aria-label="Open a thread by name" placeholder="Open a thread by name" required />
        </form>
      </div>
      <section class="card">
        <nav class="tabs" aria-label="Status">
          {[undefined, "running", "paused", "failed", "done"].map((status) => (
            <a key={status} href={here({ status, page: undefined })} aria-current={status === route.status && "page"}>
              {status ?? "all"}
            </a>
          ))}
        </nav>
        <Loaded from={threads}>
          {({ total, threads }) =>
            total === 0 ? (
              <p class="empty">
                No {route.status} threads yet. <a href={href({ graph })}>Start a run</a>.
              </p>
            ) : (
              <>
                <ul class="threads" aria-label="Threads">
                  {threads.map((summary) => (
                    <li key={summary.thread}>
                      {summary.status === "new" ? (
                        <span>{summary.thread}</span>
                      ) : (
                        <a href={href({ graph, thread: summary.thread })}>{summary.thread}</a>
                      )}
                      <Badge status={summary.status} />
                      <span class="hint note">{note(summary)}</span>
                      <time class="hint">{moment(summary.updated)}</time>
                    </li>
                  ))}
                </ul>
                <Pager page={page} size={PAGE} total={total} />
              </>
            )
          }
        </Loaded>
      </section>
    </>
  );
}

function note({ error, interrupts: [first] }: Summary): string {
  return clip(error?.message ?? (first ? `${nodePath(first.path, first.node)} waits for an answer` : ""), 200);
}
