/** `node:crypto`: random values, hashes and HMACs. */

import { hmac } from "@noble/hashes/hmac.js";
import { md5, sha1 } from "@noble/hashes/legacy.js";
import { sha224, sha256, sha384, sha512 } from "@noble/hashes/sha2.js";
import type { CHash } from "@noble/hashes/utils.js";

declare const Buffer: typeof import("buffer/index.js").Buffer;

const HASHES: Record<string, CHash> = { md5, sha1, sha224, sha256, sha384, sha512 };

function hashNamed(name: string): CHash {
  const key = name.toLowerCase().replace("-", "");
  if (Object.hasOwn(HASHES, key)) return HASHES[key];
  throw new Error(`a node's \`node:crypto\` has no hash \`${name}\`; it has ${Object.keys(HASHES).join(", ")}`);
}

function toBytes(data: unknown, encoding?: string): Uint8Array {
  if (typeof data === "string") return Buffer.from(data, encoding);
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  throw new TypeError(`expected text or bytes, but got ${typeof data}`);
}

class Hash {
  readonly #state: { update(bytes: Uint8Array): unknown; digest(): Uint8Array };

  constructor(state: { update(bytes: Uint8Array): unknown; digest(): Uint8Array }) {
    this.#state = state;
  }

  update(data: unknown, encoding?: string): this {
    this.#state.update(toBytes(data, encoding));
    return this;
  }

  digest(encoding?: string): Uint8Array | string {
    const digest = Buffer.from(this.#state.digest());
    return encoding ? digest.toString(encoding) : digest;
  }
}

function randomBytes(size: number, callback?: (error: null, bytes: Uint8Array) => void): Uint8Array | undefined {
  const bytes = crypto.getRandomValues(Buffer.alloc(size) as Uint8Array<ArrayBuffer>);
  if (!callback) return bytes;
  queueMicrotask(() => callback(null, bytes));
  return undefined;
}

function timingSafeEqual(first: ArrayBufferView, second: ArrayBufferView): boolean {
  if (first.byteLength !== second.byteLength) throw new RangeError("the two must have the same length");
  const other = toBytes(second);
  return toBytes(first).reduce((differences, byte, index) => differences | (byte ^ other[index]), 0) === 0;
}

sdk.definePartialModule("crypto", {
  createHash: (name: string) => new Hash(hashNamed(name).create()),
  createHmac: (name: string, key: unknown) => new Hash(hmac.create(hashNamed(name), toBytes(key))),
  getRandomValues: crypto.getRandomValues,
  randomBytes,
  randomUUID: crypto.randomUUID,
  timingSafeEqual,
  webcrypto: crypto,
});
