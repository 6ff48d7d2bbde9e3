import { useEffect, useRef, useState } from "preact/hooks";
import { count, duration } from "../format";
import { here } from "../route";
import type { Target } from "../runs";
import type { Task } from "./branch";
import { scaleOf } from "./scale";
import { TaskDetail } from "./TaskDetail";

export function Timeline({ target, tasks: all, picked }: { target: Target; tasks: Task[]; picked?: string }) {
  const [shown, setShown] = useState(200);
  const [now, setNow] = useState(Date.now);
  const rows = useRef<HTMLDivElement>(null);
  const isLive = all.some((task) => task.end === undefined);
  useEffect(() => {
    const timer = isLive ? setInterval(() => setNow(Date.now()), 100) : undefined;
    return () => clearInterval(timer);
  }, [isLive]);
  useEffect(() => {
    const row = rows.current?.querySelector<HTMLElement>("[aria-current=true]");
    rows.current?.scrollTo(0, row ? row.offsetTop - rows.current.clientHeight / 2 : rows.current.scrollHeight);
  }, [all.length]);
  if (all.length === 0) return <p class="empty">No task has run yet.</p>;

  const tasks = all.slice(-shown);
  const endOf = (task: Task) => task.end ?? Math.max(now, task.start);
  const { percent, folds, total } = scaleOf(tasks.map((task) => [task.start, endOf(task)]));
  const extent = (from: number, to: number) => ({
    left: `${percent(from)}%`,
    width: `${percent(to) - percent(from)}%`,
  });
  const idleBefore = new Map(folds.map(([from, to]) => [to, to - from]));
  const detail = all.find(({ id }) => id === picked);
  return (
    <>
      <div class="row spread hint">
        <span>
          {count(tasks.length, "task")} over {duration(total)}
        </span>
        {all.length > shown && (
          <button type="button" class="link" onClick={() => setShown(shown * 2)}>
            Show earlier tasks
          </button>
        )}
        {tasks.some((task) => task.trace?.waits) && <span>Hatching is time spent waiting.</span>}
      </div>
      <div class="timeline" ref={rows}>
        {tasks.map((task) => (
          <div key={task.id}>
            {idleBefore.has(task.start) && <p class="idle">idle for {duration(idleBefore.get(task.start) ?? 0)}</p>}
            <a
              class="task"
              href={here({ task: task.id })}
              aria-current={task === detail}
              aria-label={`${task.label}, step ${task.step}, ${task.status}`}
            >
              <span class="name">{task.label}</span>
              <span class="track">
                <span class={`bar ${task.status}`} style={extent(task.start, endOf(task))} />
                {task.trace?.waits?.map(([from, to]) => (
                  <span key={from} class="wait" style={extent(task.start + from / 1000, task.start + to / 1000)} />
                ))}
              </span>
              <span class="hint took">{task.status === "done" ? duration(endOf(task) - task.start) : task.status}</span>
            </a>
          </div>
        ))}
      </div>
      {detail ? (
        <TaskDetail key={detail.id} target={target} task={detail} />
      ) : (
        <p class="hint">Pick a task to see what it read, wrote and called.</p>
      )}
    </>
  );
}
