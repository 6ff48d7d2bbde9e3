import { moment } from "../format";
import { Loaded, Pager } from "../parts/basics";
import { Questions } from "../parts/Question";
import { href, type Route } from "../route";
import { useThreads } from "./ThreadList";

const PAGE = 20;

export function Inbox({ route }: { route: Route }) {
  const { page, threads } = useThreads(route, PAGE, { status: "paused" });
  return (
    <div class="stack column">
      <h1>Inbox</h1>
      <Loaded from={threads}>
        {({ total, threads }) => (
          <>
            {total === 0 && (
              <p class="card empty">Nothing is waiting. The questions and pauses of every graph show here.</p>
            )}
            {threads.map(({ graph, thread, status, updated, interrupts }) => (
              <article key={`${graph} ${thread}`} class="card stack" aria-label={thread}>
                <div class="row spread">
                  <h2>
                    <a href={href({ graph, thread })}>{thread}</a>
                  </h2>
                  <span class="hint">
                    {graph} · since {moment(updated)}
                  </span>
                </div>
                <Questions target={{ graph, thread }} interrupts={interrupts} isRunning={status === "running"} />
              </article>
            ))}
            <Pager page={page} size={PAGE} total={total} />
          </>
        )}
      </Loaded>
    </div>
  );
}
