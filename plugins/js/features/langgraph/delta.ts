/** A task's writes, in the order that it made them. */

import { withAppended } from "./appended";
import { encode, toText } from "./codec";
import { fold, type Key, replaces } from "./keys";
import { isObject, type Message, type Values } from "./library";
import { toMessages } from "./messages";
import { readText, readValue } from "./state";

interface Write {
  value: unknown;
  overwrites: boolean;
  /** Made at once, since the value may be changed afterwards. */
  text: string;
}

export function isOverwrite(write: unknown): boolean {
  return isObject(write) && ("__overwrite__" in write || (write.type === "__overwrite__" && "value" in write));
}

export class Delta {
  readonly #writes = new Map<string, Write[]>();

  add(key: Key, written: unknown): void {
    const overwrites = !replaces(key) && isOverwrite(written);
    let value = written;
    if (overwrites && isObject(written)) value = "__overwrite__" in written ? written.__overwrite__ : written.value;
    try {
      if (key.reducer === "messages") value = value == null ? undefined : toMessages(value);
      else if (key.normalize && !overwrites) value = key.normalize(value);
      if (value === undefined && key.reducer !== "custom" && !replaces(key)) return;
      const encoded = encode(value);
      if (key.reducer === "merge" && !overwrites) this.#addCleared(key, value as Values, encoded as Values);
      const text = toText(encoded);
      const write = { value, overwrites, text: overwrites ? `{"__overwrite__":${text}}` : text };
      const earlier = this.#writes.get(key.name);
      if (earlier) earlier.push(write);
      else this.#writes.set(key.name, [write]);
    } catch (error) {
      throw `the write to \`${key.name}\` is not valid: ${(error as Error).message}`;
    }
  }

  /** Encoding leaves out undefined entries, but in a merge they clear the entries that are there. */
  #addCleared(key: Key, write: Values, encoded: Values): void {
    const cleared = Object.keys(write).filter((name) => write[name] === undefined);
    if (cleared.length === 0) return;
    const current = this.valueOf(key) as Values | undefined;
    for (const name of cleared) if (current?.[name] !== undefined) encoded[name] = encode(undefined);
  }

  /** Whether writing `undefined` would change anything. */
  isSet(key: Key): boolean {
    return this.#writes.has(key.name) || readText(key.name) !== null;
  }

  /** The key's value once these writes are folded in. */
  valueOf(key: Key): unknown {
    const writes = this.#writes.get(key.name);
    if (writes === undefined) return readValue(key);
    if (replaces(key)) return writes[writes.length - 1].value;
    const overwrite = writes.find((write) => write.overwrites);
    if (overwrite) return overwrite.value;
    const appended =
      key.reducer === "messages" &&
      withAppended(
        key,
        writes.flatMap((write) => write.value as Message[]),
      );
    if (appended) return appended;
    let value = readValue(key);
    for (let index = 0; index < writes.length; index++) value = fold(key, value, writes[index].value);
    return value;
  }

  toText(): string {
    let entries = "";
    this.#writes.forEach((writes, name) => {
      const text = writes.length === 1 ? writes[0].text : `{"__writes__":[${writes.map((write) => write.text)}]}`;
      entries += `${entries && ","}${JSON.stringify(name)}:${text}`;
    });
    return `{${entries}}`;
  }
}
