// A chat page as LangGraph's users write them. Nothing in it knows of Osier.

import { useStream } from "@langchain/langgraph-sdk/react";
import { useState } from "react";
import { createRoot } from "react-dom/client";

function Chat() {
  const [threadId, setThreadId] = useState(sessionStorage.getItem("thread"));
  const stream = useStream({
    apiUrl: new URLSearchParams(location.search).get("api"),
    assistantId: "chat",
    reconnectOnMount: true,
    fetchStateHistory: true,
    threadId,
    onThreadId(id) {
      sessionStorage.setItem("thread", id);
      setThreadId(id);
    },
  });
  const send = (content, options) => stream.submit({ messages: [{ type: "human", content }] }, options);
  const editFirst = () => {
    const checkpoint = stream.getMessagesMetadata(stream.messages[0]).firstSeenState.parent_checkpoint;
    send("edited", { checkpoint });
  };
  return (
    <main aria-busy={stream.isLoading}>
      <ul>
        {stream.messages.map((message) => (
          <li key={message.id}>{`${message.type}: ${message.content}`}</li>
        ))}
      </ul>
      {stream.error && <p role="alert">{String(stream.error)}</p>}
      {stream.interrupt && (
        <button type="button" onClick={() => stream.submit(undefined, { command: { resume: true } })}>
          Approve {stream.interrupt.value.approve}
        </button>
      )}
      <button type="button" onClick={editFirst}>
        Edit
      </button>
      <form action={(form) => void send(form.get("text"))}>
        <input name="text" />
      </form>
    </main>
  );
}

createRoot(document.getElementById("root")).render(<Chat />);
