/** `FormData` as the body of a request or a response. */

import { type Chunk, concatenate, toBytes, toText } from "./content";

const LINE_BREAK = /\r\n?|\n/g;

function quote(name: string): string {
  return `"${name.replace(/["\r\n]/g, encodeURIComponent)}"`;
}

export async function encodeMultipart(entries: [string, string | File][], boundary: string): Promise<Chunk> {
  const chunks: Chunk[] = [];
  for (const [name, value] of entries) {
    chunks.push(`--${boundary}\r\nContent-Disposition: form-data; name=${quote(name.replace(LINE_BREAK, "\r\n"))}`);
    if (typeof value === "string") {
      chunks.push(`\r\n\r\n${value.replace(LINE_BREAK, "\r\n")}\r\n`);
    } else {
      chunks.push(
        `; filename=${quote(value.name)}\r\nContent-Type: ${value.type || "application/octet-stream"}\r\n\r\n`,
      );
      chunks.push(new Uint8Array(await value.arrayBuffer()), "\r\n");
    }
  }
  return concatenate([...chunks, `--${boundary}--\r\n`]);
}

export function decodeForm(body: Chunk, type: string): FormData {
  const form = new FormData();
  if (/^application\/x-www-form-urlencoded/i.test(type)) {
    for (const [name, value] of new URLSearchParams(toText(body))) form.append(name, value);
    return form;
  }
  const boundary = /^multipart\/form-data.*;\s*boundary="?([^";]+)/i.exec(type)?.[1];
  if (!boundary) throw new TypeError(`a body with the content-type "${type}" is not a form`);
  // One character for each byte, so that the parts can be found as text.
  const parts = `\r\n${atob(toBytes(body).toBase64())}`.split(`\r\n--${boundary}`).slice(1);
  if (!parts.pop()?.startsWith("--")) throw new TypeError("the form has no closing boundary");
  for (const part of parts) {
    const end = part.indexOf("\r\n\r\n");
    const head = toText(Uint8Array.fromBase64(btoa(part.slice(0, end))));
    const name = dispositionField(head, "name");
    if (end < 0 || name === undefined) throw new TypeError("a part of the form has no name");
    const content = Uint8Array.fromBase64(btoa(part.slice(end + 4)));
    const fileName = dispositionField(head, "filename");
    const partType = /^content-type:\s*(.*)/im.exec(head)?.[1] ?? "text/plain";
    form.append(name, fileName === undefined ? toText(content) : new File([content], fileName, { type: partType }));
  }
  return form;
}

function dispositionField(head: string, field: string): string | undefined {
  const [, quoted, bare] =
    new RegExp(`^content-disposition:.*;\\s*${field}=(?:"(.*?)"|([^;\\s]+))`, "im").exec(head) ?? [];
  return (quoted ?? bare)?.replace(/%(22|0D|0A)/g, decodeURIComponent);
}
