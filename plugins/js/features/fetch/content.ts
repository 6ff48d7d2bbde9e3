/** The content of a body. It stays text for as long as it can, and becomes a stream only if one is asked for. */

/** Text stands for its UTF-8. */
export type Chunk = string | Uint8Array<ArrayBuffer>;

export interface ChunkSource {
  /** The next chunk, or `undefined` at the end. */
  next(): Promise<Chunk | undefined>;
  cancel(): void;
}

export function toBytes(chunk: Chunk): Uint8Array<ArrayBuffer> {
  return typeof chunk === "string" ? new TextEncoder().encode(chunk) : chunk;
}

export function toText(chunk: Chunk): string {
  if (typeof chunk !== "string") return new TextDecoder().decode(chunk);
  return chunk.startsWith("\ufeff") ? chunk.slice(1) : chunk;
}

/** Bytes are always copied. */
export function concatenate(chunks: Chunk[]): Chunk {
  if (chunks.every((chunk) => typeof chunk === "string")) return chunks.join("");
  const parts = chunks.map(toBytes);
  const all = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    all.set(part, offset);
    offset += part.length;
  }
  return all;
}

/** A source of one chunk, which is made when it is first read. */
export function sourceOf(make: () => Chunk | Promise<Chunk>): ChunkSource {
  let isRead = false;
  const next = () => {
    const wasRead = isRead;
    isRead = true;
    return Promise.resolve(wasRead ? undefined : make());
  };
  return { next, cancel() {} };
}

/** The standard gives no way to ask whether a stream has been read from, so this reads the polyfill's own flag. */
function isDisturbed(stream: ReadableStream): boolean {
  return (stream as { _disturbed?: boolean })._disturbed === true;
}

export class Content {
  /** All of it, if it was given at once. */
  #whole: Chunk | undefined;
  #source: ChunkSource | undefined;
  #stream: ReadableStream | undefined;
  #isTaken = false;

  constructor(from: Chunk | ChunkSource | ReadableStream) {
    if (typeof from === "string" || from instanceof Uint8Array) this.#whole = from;
    else if ("getReader" in from) this.#stream = from;
    else this.#source = from;
  }

  get isUsed(): boolean {
    return this.#isTaken || (this.#stream !== undefined && isDisturbed(this.#stream));
  }

  get stream(): ReadableStream {
    if (this.#stream) return this.#stream;
    const source = this.#source ?? sourceOf(() => concatenate([this.#whole ?? ""]));
    const pull = (controller: ReadableByteStreamController): Promise<void> =>
      source.next().then((chunk) => {
        if (chunk?.length === 0) return pull(controller);
        if (isCancelled) return;
        if (chunk !== undefined) return controller.enqueue(toBytes(chunk));
        controller.close();
        controller.byobRequest?.respond(0);
      });
    let isCancelled = false;
    const cancel = () => {
      isCancelled = true;
      source.cancel();
    };
    this.#stream = new ReadableStream({ type: "bytes", pull, cancel });
    if (this.#isTaken) this.#stream.getReader();
    return this.#stream;
  }

  checkUnused(): void {
    if (this.isUsed || this.#stream?.locked) throw new TypeError("the body has already been read");
  }

  /** Moves the content to a new owner. */
  take(): Content {
    this.checkUnused();
    this.#isTaken = true;
    return new Content(this.#stream ?? this.#source ?? this.#whole ?? "");
  }

  clone(): Content {
    this.checkUnused();
    if (this.#whole !== undefined && !this.#stream) return new Content(this.#whole);
    const [kept, given] = this.stream.tee();
    this.#stream = kept;
    return new Content(given);
  }

  async readAll(): Promise<Chunk> {
    this.checkUnused();
    this.#isTaken = true;
    const chunks: Chunk[] = [];
    if (this.#stream) {
      const reader = this.#stream.getReader();
      for (let read = await reader.read(); !read.done; read = await reader.read()) {
        if (!(read.value instanceof Uint8Array) && typeof read.value !== "string") {
          throw new TypeError("a body's stream must give bytes or text");
        }
        chunks.push(read.value as Chunk);
      }
    } else if (this.#source) {
      for (let chunk = await this.#source.next(); chunk !== undefined; chunk = await this.#source.next()) {
        chunks.push(chunk);
      }
    } else {
      chunks.push(this.#whole ?? "");
    }
    const all = concatenate(chunks);
    return typeof all === "string" ? all.toWellFormed() : all;
  }
}
