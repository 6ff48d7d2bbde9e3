/** `Math.random` and `crypto`. */

import { entropy } from "./varying";

/** The top 53 bits fill a double exactly. */
export function random(): number {
  return Number(entropy() >> 11n) / 2 ** 53;
}

function getRandomValues<T extends ArrayBufferView>(array: T): T {
  const words = BigUint64Array.from({ length: Math.ceil(array.byteLength / 8) }, entropy);
  const bytes = new Uint8Array(words.buffer, 0, array.byteLength);
  new Uint8Array(array.buffer, array.byteOffset, array.byteLength).set(bytes);
  return array;
}

function randomUUID(): string {
  const bytes = getRandomValues(new Uint8Array(16));
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export const crypto = { getRandomValues, randomUUID };
