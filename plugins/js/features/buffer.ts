/** `Buffer`. */

import { Buffer } from "buffer/index.js";

// The package lacks the encoding `base64url`, but its `base64` reads both alphabets.
const { from, isEncoding } = Buffer;
const { toString: packagedToString } = Buffer.prototype;

Object.assign(Buffer, {
  from: (value: string, encoding?: string, length?: number) =>
    Reflect.apply(from, Buffer, [value, encoding === "base64url" ? "base64" : encoding, length]),
  isEncoding: (encoding: string) => encoding === "base64url" || isEncoding(encoding),
});

Buffer.prototype.toString = function (this: Buffer, encoding?: string, start?: number, end?: number): string {
  if (encoding !== "base64" && encoding !== "base64url") return packagedToString.call(this, encoding, start, end);
  const bytes = this.subarray(Math.max(start ?? 0, 0), Math.max(end ?? this.length, 0));
  return bytes.toBase64({ alphabet: encoding, omitPadding: encoding === "base64url" });
};

sdk.defineGlobals({ Buffer });
// A script that names `Blob` or `File` has them by now.
sdk.definePartialModule("buffer", { atob, Blob: globalThis.Blob, btoa, Buffer, File: globalThis.File });
