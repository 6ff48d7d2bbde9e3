// Starting, answering, editing and following runs.

import { EventSourceParserStream } from "eventsource-parser/stream";
import { useEffect, useState } from "preact/hooks";
import { announceChange, endpoint, post, request, useLoad } from "./api";
import type { ThreadState } from "./types";

export type Target = { graph: string; thread: string };

/** A reply that a model is still writing. */
export interface Draft {
  id: string;
  text: string;
}

interface RunRecord {
  run_id: string;
  status: string;
  error: { message: string } | null;
}

const threadUrl = (thread: string) => `/threads/${encodeURIComponent(thread)}`;

export const useStateAt = (target: Target, checkpoint?: string | null) =>
  useLoad<ThreadState>(checkpoint ? endpoint("state", { ...target, checkpoint }) : null);

/** Returns once the run has begun. The server accepts a run before it checks the input, so a refusal comes late. */
async function submit({ graph, thread }: Target, fields: object) {
  const streamed = { stream_mode: ["messages-tuple"], stream_subgraphs: true, multitask_strategy: "reject" };
  const response = await post(`${threadUrl(thread)}/runs`, { assistant_id: graph, ...streamed, ...fields });
  let run: RunRecord = await response.json();
  for (let wait = 10; run.status === "pending"; wait = Math.min(wait * 2, 500)) {
    await new Promise((wake) => setTimeout(wake, wait));
    run = await (await request(`${threadUrl(thread)}/runs/${run.run_id}`)).json();
  }
  return run;
}

async function carryOut(target: Target, fields: object) {
  const { error } = await submit(target, fields);
  // A failure that the thread itself records is shown with the thread.
  const recorded =
    error &&
    (await request(endpoint("state", target)).then(
      (it) => it.json(),
      () => null,
    ));
  if (error && recorded?.error?.message !== error.message) throw new Error(error.message);
}

export async function startRun(target: { graph: string; thread?: string }, input: unknown, context?: unknown) {
  const thread = target.thread ?? [...crypto.getRandomValues(new Uint32Array(2))].map((n) => n.toString(16)).join("");
  await carryOut({ ...target, thread }, { input, context, if_not_exists: "create" });
  return thread;
}

export const answer = (target: Target, interrupt: string, value: unknown) =>
  carryOut(target, { command: { resume: { [interrupt]: value } } });

/** The run that is under way takes the answer from the thread's queue. */
export const answerRunning = ({ graph, thread }: Target, interrupt: string, value: unknown) =>
  post(`${threadUrl(thread)}/runs`, {
    assistant_id: graph,
    command: { resume: { [interrupt]: value } },
    stream_mode: ["messages-tuple"],
    stream_subgraphs: true,
  });

export const resume = (target: Target, checkpoint?: string) => carryOut(target, { checkpoint_id: checkpoint });

export const edit = ({ thread }: Target, values: unknown, checkpoint?: string) =>
  post(`${threadUrl(thread)}/state`, { values, checkpoint_id: checkpoint });

export const cancel = ({ thread }: Target) => post("/runs/cancel", { thread_id: thread });

/** The replies that the thread's running run has streamed so far, whoever started it. */
export function useDrafts({ thread }: Target, isRunning: boolean): Draft[] {
  const [drafts, setDrafts] = useState<Draft[]>([]);
  const runs = useLoad<RunRecord[]>(isRunning ? `${threadUrl(thread)}/runs?status=running` : null, 1000);
  const run = runs.data?.[0]?.run_id;
  useEffect(() => {
    setDrafts([]);
    if (!run) return;
    const leaving = new AbortController();
    // The thread is polled as well, so a lost stream costs only its tokens.
    follow(`${threadUrl(thread)}/runs/${run}/stream`, leaving.signal, setDrafts).then(announceChange, () => {});
    return () => leaving.abort();
  }, [thread, run]);
  return drafts;
}

async function follow(path: string, signal: AbortSignal, show: (drafts: Draft[]) => void) {
  const { body } = await request(path, { signal });
  const events = body?.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream()).getReader();
  const texts = new Map<string, string>();
  for (let next = await events?.read(); next?.value; next = await events?.read()) {
    if (next.value.event?.split("|")[0] !== "messages") continue;
    const [{ id, type, content }] = JSON.parse(next.value.data);
    if (type !== "AIMessageChunk" || typeof content !== "string") continue;
    texts.set(id, (texts.get(id) ?? "") + content);
    show([...texts].map(([id, text]) => ({ id, text })));
  }
}
