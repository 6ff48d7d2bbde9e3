// A chat page on assistant-ui's LangGraph runtime, as its users write them. Nothing in it knows of Osier.

import {
  ActionBarPrimitive,
  AssistantRuntimeProvider,
  ComposerPrimitive,
  MessagePrimitive,
  ThreadPrimitive,
  useAuiState,
} from "@assistant-ui/react";
import {
  unstable_createLangGraphStream,
  useLangGraphInterruptState,
  useLangGraphRuntime,
  useLangGraphSend,
  useLangGraphSendCommand,
} from "@assistant-ui/react-langgraph";
import { Client } from "@langchain/langgraph-sdk";
import { useEffect } from "react";
import { createRoot } from "react-dom/client";

const client = new Client({ apiUrl: location.origin });
const thread = sessionStorage.getItem("thread") ?? crypto.randomUUID();
sessionStorage.setItem("thread", thread);
const created = client.threads.create({ threadId: thread, ifExists: "do_nothing" });

const start = unstable_createLangGraphStream({ client, assistantId: "concierge", onDisconnect: "continue" });
const item = { remoteId: thread, externalId: thread, status: "regular" };

const options = {
  initialThreadId: thread,
  unstable_threadListAdapter: {
    list: async () => ({ threads: [item] }),
    fetch: async () => item,
    initialize: async () => item,
    generateTitle: async () => new ReadableStream(),
  },
  // The runtime does not rejoin a run by itself.
  stream: (messages, config) =>
    config.runConfig?.join ? client.runs.joinStream(thread, config.runConfig.join) : start(messages, config),
  async load() {
    await created;
    const { values, tasks } = await client.threads.getState(thread);
    return { messages: values.messages ?? [], interrupts: tasks[0]?.interrupts };
  },
  async getCheckpointId(_, kept) {
    const history = await client.threads.getHistory(thread, { limit: 100 });
    return history.find(({ values }) => (values.messages ?? []).length === kept.length).checkpoint.checkpoint_id;
  },
};

const parts = {
  Text: ({ text }) => text && <li>{text}</li>,
  tools: { Fallback: ({ toolName, args, result }) => <li>{`${toolName}(${Object.values(args)}): ${result}`}</li> },
};

const components = {
  AssistantMessage: () => <MessagePrimitive.Parts components={parts} />,
  UserMessage: () => (
    <MessagePrimitive.Root>
      <MessagePrimitive.Parts components={parts} />
      <ActionBarPrimitive.Edit>Edit</ActionBarPrimitive.Edit>
    </MessagePrimitive.Root>
  ),
  EditComposer: () => (
    <ComposerPrimitive.Root>
      <ComposerPrimitive.Input aria-label="edited" />
    </ComposerPrimitive.Root>
  ),
};

function Chat() {
  const [interrupt, sendCommand, send] = [useLangGraphInterruptState(), useLangGraphSendCommand(), useLangGraphSend()];
  const isLoaded = useAuiState(({ thread, threadListItem }) => threadListItem.externalId != null && !thread.isLoading);
  const isRunning = useAuiState(({ thread }) => thread.isRunning);
  // biome-ignore lint/correctness/useExhaustiveDependencies: it looks for a run once, and `send` is new at each render.
  useEffect(() => {
    if (!isLoaded) return;
    client.runs
      .list(thread, { status: "running" })
      .then(([run]) => run && send([], { runConfig: { join: run.run_id } }));
  }, [isLoaded]);
  return (
    <main aria-busy={isRunning || !isLoaded}>
      <ThreadPrimitive.Messages components={components} />
      {interrupt && (
        <button type="button" onClick={() => sendCommand({ resume: { decisions: [{ type: "approve" }] } })}>
          Approve {interrupt.value.action_requests[0].name}
        </button>
      )}
      <ComposerPrimitive.Root>
        <ComposerPrimitive.Input aria-label="new" />
      </ComposerPrimitive.Root>
    </main>
  );
}

function Page() {
  return (
    <AssistantRuntimeProvider runtime={useLangGraphRuntime(options)}>
      <Chat />
    </AssistantRuntimeProvider>
  );
}

createRoot(document.getElementById("root")).render(<Page />);
