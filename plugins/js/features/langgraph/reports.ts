/** Reports a node's tools, models and custom events to whoever streams the run. Each is attached only on demand. */

import { toPlainText } from "./codec";
import { isObject, type Values } from "./library";
import { isMessage } from "./messages";
import { dumpChunk, emit } from "./tokens";

const HIDDEN = "langsmith:hidden";

/** A LangChain callback handler. */
abstract class Reporter {
  readonly awaitHandlers = true;
  /** For each call under way, what all of its reports have, and its metadata. */
  protected readonly calls = new Map<string, { fields: Values; metadata: Values }>();
  readonly #namespace: string;

  constructor(namespace: string) {
    this.#namespace = namespace;
  }

  protected begin(run: string, fields: Values, tags: string[] = [], metadata: Values = {}): void {
    if (!tags.includes(HIDDEN)) this.calls.set(run, { fields, metadata });
  }

  protected report(kind: string, run: string, more: Values): void {
    const call = this.calls.get(run);
    if (call) emit("", { [kind]: { ...call.fields, ...more } }, call.metadata, this.#namespace);
  }
}

export class ToolReporter extends Reporter {
  readonly name = "OsierToolReporter";

  handleToolStart(
    ...[, input, run, , tags, metadata, name, id]: [0, string, string, 0, string[]?, Values?, string?, string?]
  ): void {
    this.begin(run, { call_id: id ?? run, name: name ?? "" }, tags, metadata);
    this.#send(run, "started", parsed(input));
  }

  handleToolEvent(chunk: unknown, run: string): void {
    this.#send(run, "output", chunk);
  }

  handleToolEnd(output: unknown, run: string): void {
    const isCommand = isObject(output) && output.lg_name === "Command";
    this.#send(run, "ended", isCommand ? { lg_name: "Command", update: output.update } : output);
    this.calls.delete(run);
  }

  handleToolError(error: unknown, run: string): void {
    this.#send(run, "failed", error instanceof Error ? error.message : String(error));
    this.calls.delete(run);
  }

  #send(run: string, stage: string, value: unknown): void {
    this.report("tool_event", run, { stage, value: shown(value) });
  }
}

/** Its events are those of `streamEvents`. */
export class EventReporter extends Reporter {
  readonly name = "OsierEventReporter";

  handleChatModelStart(
    ...[model, messages, run, , , tags, metadata, name]: [
      { id?: string[] },
      unknown,
      string,
      0,
      0,
      string[]?,
      Values?,
      string?,
    ]
  ): void {
    this.begin(run, { name: name ?? model.id?.at(-1) ?? "model", run_id: run, tags: tags ?? [] }, tags, metadata);
    this.#send(run, "on_chat_model_start", { input: { messages } });
  }

  handleLLMNewToken(...[text, , run, , , fields]: [string, 0, string, 0, 0, { chunk?: Values }?]): void {
    const chunk = dumpChunk(fields?.chunk?.message, text);
    this.#send(run, "on_chat_model_stream", { chunk: { ...chunk, id: chunk.id ?? `run-${run}` } });
  }

  handleLLMEnd(result: { generations: Values[][] }, run: string): void {
    const output = result.generations[0]?.[0]?.message;
    if (isMessage(output)) this.#send(run, "on_chat_model_end", { output });
    this.calls.delete(run);
  }

  handleCustomEvent(name: string, data: unknown, run: string, tags?: string[], metadata?: Values): void {
    this.begin(run, { name, run_id: run, tags: tags ?? [] }, tags, metadata);
    this.#send(run, "on_custom_event", data);
    this.calls.delete(run);
  }

  #send(run: string, event: string, data: unknown): void {
    this.report("library_event", run, { event, data: shown(data) });
  }
}

/** LangChain gives a tool's arguments as JSON text. */
function parsed(input: string): unknown {
  try {
    return JSON.parse(input);
  } catch {
    return input;
  }
}

/** A tool may return anything, and must not fail because someone is watching. */
function shown(value: unknown): unknown {
  try {
    return JSON.parse(toPlainText(value));
  } catch {
    return sdk.inspect(value);
  }
}
