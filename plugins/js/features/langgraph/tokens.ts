/** Streams the replies of the models that a node calls. It is attached only while someone is listening. */

import { toPlainText } from "./codec";
import type { Message, Values } from "./library";
import { dumpMessage, isMessage } from "./messages";

const QUIET_TAGS = ["nostream", "langsmith:nostream"];

interface ModelCall {
  metadata: Values;
  /** The reply's id, once a piece of it has been sent. */
  id?: string;
}

/** A LangChain callback handler. */
export class TokenStreamer {
  /** LangGraph's `pushMessage` looks for a handler of this name, and calls its `_emit`. */
  readonly name = "StreamMessagesHandler";
  readonly awaitHandlers = true;
  readonly lc_prefer_streaming = true;
  readonly raiseError = true;
  readonly #calls = new Map<string, ModelCall>();
  readonly #namespace: string;

  /** `namespace` is that of the task's own node. */
  constructor(namespace: string) {
    this.#namespace = namespace;
  }

  handleChatModelStart(...[, , run, , , tags, metadata]: [0, 0, string, 0, 0, string[]?, Values?]): void {
    if (!tags?.some((tag) => QUIET_TAGS.includes(tag))) this.#calls.set(run, { metadata: { tags, ...metadata } });
  }

  handleLLMNewToken(...[text, , run, , , fields]: [string, 0, string, 0, 0, { chunk?: Values }?]): void {
    const call = this.#calls.get(run);
    if (!call) return;
    const chunk = fields?.chunk?.message;
    if (!isMessage(chunk)) {
      call.id ??= `run-${run}`;
      this.#emit(text, { ...dumpChunk(chunk, text), id: call.id }, call.metadata);
      return;
    }
    // Some providers name only a reply's first piece. The whole reply takes its id from its pieces.
    call.id ??= chunk.id ?? `run-${run}`;
    if (!chunk.id || chunk.id === `run-${run}`) chunk.id = call.id;
    this.#emit(text, dumpChunk(chunk, text), call.metadata);
  }

  /** Sends a reply that did not come in pieces. */
  handleLLMEnd(result: { generations: Values[][] }, run: string): void {
    const call = this.#calls.get(run);
    const message = result.generations[0]?.[0]?.message;
    if (!call || call.id !== undefined || !isMessage(message)) return;
    message.id ??= `run-${run}`;
    this._emit([[], call.metadata], message);
  }

  _emit([, metadata]: [string[], Values], message: Message): void {
    this.#emit(typeof message.content === "string" ? message.content : "", dumpMessage(message), metadata);
  }

  #emit(text: string, message: Values, metadata: Values): void {
    emit(text, message, metadata, this.#namespace);
  }
}

/** A model may give a token without a chunk. */
export function dumpChunk(chunk: unknown, text: string): Values {
  if (!isMessage(chunk)) return { type: "AIMessageChunk", content: text, additional_kwargs: {}, response_metadata: {} };
  return { ...dumpMessage(chunk), type: "AIMessageChunk", tool_call_chunks: chunk.tool_call_chunks };
}

/** `namespace` is that of the task's own node. */
export function emit(text: string, message: Values, metadata: Values, namespace: string): void {
  // The host takes a piece that has a namespace to be from a graph that the node invoked.
  const isOwn = metadata.langgraph_checkpoint_ns === namespace;
  const sent = isOwn ? { ...metadata, langgraph_checkpoint_ns: undefined } : metadata;
  sdk.host.emitToken(text.toWellFormed(), toPlainText(message), toPlainText(sent));
}
