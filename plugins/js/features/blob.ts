/** `Blob`, `File` and `FormData`. */

import { Blob, File, FormData } from "formdata-node";

async function bytes(this: Blob): Promise<Uint8Array> {
  return new Uint8Array(await this.arrayBuffer());
}

Object.defineProperty(Blob.prototype, "bytes", { value: bytes, writable: true, configurable: true });
sdk.defineGlobals({ Blob, File, FormData });
