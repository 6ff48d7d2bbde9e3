import { useEffect, useRef, useState } from "preact/hooks";
import { useAction } from "../api";
import { isObject, own, plain } from "../json";
import { Problem, submitted, Value } from "../parts/basics";
import { type Draft, startRun, type Target } from "../runs";
import type { Values } from "../types";

interface Props {
  target: Target;
  chatKey: string;
  state: Values;
  drafts: Draft[];
  canSend: boolean;
}

export function Chat({ target, chatKey, state, drafts, canSend }: Props) {
  const [shown, setShown] = useState(50);
  const action = useAction();
  const log = useRef<HTMLDivElement>(null);
  const stored = own(state, chatKey);
  const messages = Array.isArray(stored) ? stored.filter(isObject) : [];
  const streaming = drafts.filter((draft) => !messages.some(({ id }) => id === draft.id));
  useEffect(() => log.current?.scrollTo(0, log.current.scrollHeight), [messages.length, drafts]);
  const send = ({ content }: Record<string, string>, form: HTMLFormElement) =>
    action.run(() => startRun(target, { [chatKey]: [{ role: "user", content }] }).then(() => form.reset()));
  return (
    <>
      <div class="chat" role="log" aria-label="Messages" ref={log}>
        {messages.length + streaming.length === 0 && <p class="empty">No messages yet.</p>}
        {messages.length > shown && (
          <button type="button" class="link" onClick={() => setShown(shown * 2)}>
            Show earlier messages
          </button>
        )}
        {messages.slice(-shown).map((message) => (
          <Message key={message.id} message={message} />
        ))}
        {streaming.map(({ id, text }) => (
          <div key={id} class="message streaming">
            <span class="hint">assistant</span>
            <p>{text}</p>
          </div>
        ))}
      </div>
      <form class="row" onSubmit={submitted(send)}>
        <input name="content" aria-label="Message" placeholder="Send a message" autocomplete="off" required />
        <button type="submit" class="primary" disabled={!canSend || action.isBusy}>
          Send
        </button>
      </form>
      <Problem text={action.error} />
    </>
  );
}

function Message({ message }: { message: Values }) {
  const role = plain(message.role ?? message.type);
  const parts: unknown[] = Array.isArray(message.content) ? message.content : [message.content ?? ""];
  const text = parts.map((part) => plain(isObject(part) ? (part.text ?? part) : part)).join("\n");
  const calls = Array.isArray(message.tool_calls) ? message.tool_calls.filter(isObject) : [];
  return (
    <div class={`message ${role === "user" || role === "human" ? "mine" : ""}`}>
      <span class="hint">{message.name ? `${role} · ${plain(message.name)}` : role}</span>
      {role === "tool" ? <Value value={text} /> : text && <p>{text}</p>}
      {calls.map((call) => {
        const { name, args, arguments: given } = isObject(call.function) ? call.function : call;
        return <code key={call.id}>{`${plain(name)}(${plain(given ?? args)})`}</code>;
      })}
    </div>
  );
}
