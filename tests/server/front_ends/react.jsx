// A chat page on `@langchain/react`, which speaks the commands and events protocol. Nothing in it knows of Osier.

import { useStream } from "@langchain/react";
import { useState } from "react";
import { createRoot } from "react-dom/client";

function Message({ stream, message }) {
  // This version's `useMessageMetadata` gives every message the latest step's parent, so the history is asked.
  async function edit() {
    const history = await stream.client.threads.getHistory(stream.threadId, { limit: 100 });
    const first = history.findLast(({ values }) => values.messages?.some(({ id }) => id === message.id));
    const forkFrom = first.parent_checkpoint.checkpoint_id;
    await stream.submit({ messages: [{ type: "human", content: "edited" }] }, { forkFrom });
  }
  const calls = (message.tool_calls ?? []).map((call) => ` ${call.name}(${Object.values(call.args)})`);
  return (
    <li>
      <span>{`${message.type}: ${message.text}${calls.join("")}`}</span>
      {message.type === "human" && (
        <button type="button" onClick={edit}>
          Edit {message.text}
        </button>
      )}
    </li>
  );
}

function Chat() {
  const [threadId, setThreadId] = useState(sessionStorage.getItem("thread"));
  const stream = useStream({
    apiUrl: location.origin,
    assistantId: "concierge",
    threadId,
    onThreadId(id) {
      sessionStorage.setItem("thread", id);
      setThreadId(id);
    },
  });
  return (
    <main aria-busy={stream.isLoading}>
      <ul>
        {stream.messages.map((message) => (
          <Message key={message.id} stream={stream} message={message} />
        ))}
      </ul>
      {stream.toolCalls.map((call) => (
        <output key={call.callId}>{`${call.name} ${call.status}: ${call.output}`}</output>
      ))}
      {stream.error && <p role="alert">{String(stream.error)}</p>}
      {stream.interrupt && (
        <button type="button" onClick={() => stream.respond({ decisions: [{ type: "approve" }] })}>
          Approve {stream.interrupt.value.action_requests[0].name}
        </button>
      )}
      <button type="button" onClick={() => stream.stop()}>
        Stop
      </button>
      <form action={(form) => void stream.submit({ messages: [{ type: "human", content: form.get("text") }] })}>
        <input name="text" />
      </form>
    </main>
  );
}

createRoot(document.getElementById("root")).render(<Chat />);
