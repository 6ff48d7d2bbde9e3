// Each export is a node that `test_js_platform.py` runs.
import { AsyncLocalStorage } from "node:async_hooks";
import { createHash, createHmac, pbkdf2Sync, randomBytes, randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import fs from "node:fs";
import { readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { env } from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
// biome-ignore lint/style/useNodejsImportProtocol: many packages leave the prefix out.
import path from "path";

const url = (to) => `${process.env.PROVIDER_URL}${to}`;
const echo = async (init) => (await fetch(url("/echo"), { method: "POST", ...init })).json();
const greeting = process.env.GREETING;
const template = fs.readFileSync("prompts/hello.txt", "utf8");

/** What `work` gives, or else its error. */
async function outcome(work) {
  try {
    return await work();
  } catch (error) {
    return `${error.name}: ${error.message}${error.cause?.code ? ` (${error.cause.code})` : ""}`;
  }
}

export async function requestBodies() {
  const form = new FormData();
  form.append("note", "Zoë");
  form.append("upload", new File([new Uint8Array([255, 0])], "a.bin"));
  const bodies = [
    "Zoë",
    new Uint8Array([1, 255, 0, 2]).subarray(1, 3),
    new URLSearchParams({ a: "b c" }),
    new Blob(["a", new Uint8Array([255])], { type: "x/y" }),
    ReadableStream.from(["a", "ë"]).pipeThrough(new TextEncoderStream()),
    form,
  ];
  const sent = await Promise.all(bodies.map((body) => echo({ body, duplex: "half" })));
  return { out: sent.map(({ headers, body }) => [headers["content-type"] ?? null, body]) };
}

export async function responses() {
  const response = await globalThis.fetch(url("/bytes#part"));
  const copy = response.clone();
  const form = new FormData();
  form.append("a", new File(["ë"], 'b".txt'));
  const file = (await new Response(form).formData()).get("a");
  const missing = await fetch(new Request(url("/missing")));
  const out = {
    head: [response.status, response.ok, response.url === url("/bytes"), response.headers.getSetCookie()],
    bytes: [[...(await response.bytes())], [...(await (await copy.blob()).bytes())]],
    again: [response.bodyUsed, await outcome(() => response.text())],
    missing: [missing.status, missing.ok, await missing.json()],
    data: await (await fetch("data:text/plain;base64,Wm/Dqw==")).text(),
    file: [file.name, await file.text()],
  };
  return { out };
}

export async function mistakes() {
  const calls = [
    () => fetch("/echo"),
    () => fetch(url("/echo"), { body: "a" }),
    () => fetch(url("/echo"), { headers: { a: "b\nc" } }),
    () => fetch(url("/echo"), { integrity: "sha256-a" }),
    () => fetch(url("/broken")).then((response) => response.text()),
    () => pbkdf2Sync(),
    () => import(["no", "where"].join("")),
  ];
  return { out: await Promise.all(calls.map(outcome)) };
}

export async function streamed(_, ctx) {
  const response = await fetch(url("/words"));
  const out = [];
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    ctx.emit(text);
    out.push(text);
  }
  return { out };
}

export async function redirects() {
  const init = { method: "POST", body: "kept", headers: { authorization: "a" } };
  const follow = async (status, to) => {
    const response = await fetch(url(`/redirect?${new URLSearchParams({ status, to })}`), init);
    const { method, body, headers } = await response.json();
    return [response.redirected, method, body, headers.authorization ?? null];
  };
  const manual = await fetch(url("/redirect?status=302&to=/echo"), { redirect: "manual" });
  const out = [
    await follow(302, "/echo"),
    await follow(303, "/echo"),
    await follow(307, "/echo"),
    await follow(308, `${process.env.OTHER_URL}/echo`),
    [manual.status, manual.headers.get("location")],
    await outcome(() => fetch(url("/redirect?status=302&to=/echo"), { redirect: "error" })),
    await outcome(() => fetch(url("/loop"))),
  ];
  return { out };
}

export async function strayRedirect() {
  await fetch(url(`/redirect?status=302&to=${process.env.OTHER_URL}/private`));
}

export async function aborts(_, ctx) {
  const controller = new AbortController();
  const response = await fetch(url("/words"), { signal: AbortSignal.any([controller.signal]) });
  const reader = response.body.getReader();
  const first = new TextDecoder().decode((await reader.read()).value);
  const rest = outcome(() => reader.read());
  controller.abort();
  const out = [
    first,
    await rest,
    await outcome(() => fetch(url("/silent"), { signal: AbortSignal.timeout(100) })),
    await outcome(() => fetch(url("/unsent"), { signal: AbortSignal.abort(new RangeError("mine")) })),
  ];
  ctx.interrupt();
  return { out };
}

export async function clearedTimer() {
  clearTimeout(setTimeout(() => {}, 600_000));
  await new Promise(() => {});
}

export async function restartedTimer(_, ctx) {
  let timer = setTimeout(() => {}, 1000);
  await ctx.sleep(300);
  const restartedAt = Date.now();
  await new Promise((resolve) => {
    for (let restarts = 0; restarts < 2000; restarts++) {
      clearTimeout(timer);
      timer = setTimeout(resolve, 1000);
    }
  });
  const out = Date.now() - restartedAt;
  ctx.interrupt(out);
  return { out };
}

export function names(_, ctx) {
  return { out: [ctx.thread, ctx.node, ctx.run] };
}

export function environment() {
  process.env.ADDED = 1;
  delete process.env.OTHER_URL;
  return { out: [greeting, env.NODE_ENV, process.env.NODE_ENV, "PATH" in env, Object.keys(env).sort(), env.ADDED] };
}

export async function storage(_, ctx) {
  const store = new AsyncLocalStorage();
  const visit = async (ms) => {
    await ctx.sleep(ms);
    await echo();
    const inTimer = await new Promise((resolve) => setTimeout(() => resolve(store.getStore())));
    return [store.getStore(), inTimer];
  };
  const out = await Promise.all([store.run("a", visit, 20), store.run("b", visit, 0)]);
  return { out: [...out, store.getStore() ?? null] };
}

export async function modules() {
  const emitter = new EventEmitter();
  setImmediate(() => emitter.emit("ready", 1));
  const out = [
    await once(emitter, "ready"),
    Buffer.from("ÿþ?", "latin1").toString("base64url"),
    Buffer.from("__4_", "base64url").toString("hex"),
    createHash("sha256").update("Zoë").digest("hex"),
    createHmac("sha1", "key").update("Zoë").digest("base64"),
    path.join("a", "..", "b", path.basename("/c/d.txt")),
    await promisify((value, done) => done(null, value))(2),
    await sleep(1, 3),
  ];
  return { out };
}

export async function files() {
  const file = path.join(tmpdir(), "notes/a.txt");
  const wasThere = fs.existsSync(file);
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, "a");
  await fs.promises.appendFile(file, "ë");
  const out = [
    template,
    [...(await readFile("./prompts/deep/bytes.bin"))],
    fs.readdirSync("prompts"),
    [wasThere, fs.readFileSync(file, "utf8"), fs.statSync(file).size],
    await outcome(() => readFile("graph.toml")),
    await outcome(() => fs.writeFileSync("prompts/hello.txt", "")),
  ];
  return { out };
}

export async function ids(_, ctx) {
  const out = [Math.random(), crypto.randomUUID(), randomUUID(), randomBytes(8).toString("hex")];
  await echo({ body: JSON.stringify(out) });
  ctx.interrupt();
  return { out };
}
