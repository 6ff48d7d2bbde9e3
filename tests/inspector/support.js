// The inspector of a real server, in Chromium. With SCREENSHOTS set to a folder, each view is saved there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { here, launch, serveWith } from "../server/support.js";

export const KEY = "open sesame";
const LAPTOP = { width: 1280, height: 800 };
const PHONE = { width: 390, height: 800 };

/** A component whose node appends `word` to `log`. */
export async function stamp(word) {
  const text = (await readFile(here("stamp.wat"), "utf8")).replaceAll("WORD", word).replaceAll("BODY", "");
  const compile = "import sys, wasmtime; sys.stdout.buffer.write(wasmtime.wat2wasm(sys.stdin.read()))";
  return execFileSync("python3", ["-c", compile], { input: text });
}

/** A graph of one such node, which loops up to `max_steps` if the context has `forever`. */
async function stamps() {
  const folder = await mkdtemp(join(tmpdir(), "osier-"));
  const graph = `
    name = "stamps"
    start = "stamp"
    state.log = "append"
    [nodes.stamp]
    run = "stamp.wasm"
    reads = []
    writes = ["log"]
    route = [{ when = "has(context.forever)", to = "stamp" }, { to = "end" }]`;
  await writeFile(join(folder, "graph.toml"), graph);
  await writeFile(join(folder, "stamp.wasm"), await stamp("base"));
  return folder;
}

/** Each of `graphs` is a path in the repository, or an option as `--name=value`. */
export async function inspector(variables, ...graphs) {
  const folder = await stamps();
  const settings = { OSIER_API_KEY: KEY, MODEL_URL: "", MODEL_NAME: "", ...variables };
  const server = await serveWith(
    settings,
    folder,
    ...graphs.map((graph) => (graph.startsWith("--") ? graph : here(`../../${graph}`))),
  );
  const browser = await launch();
  after(() => Promise.all([browser.close(), server.stop(), rm(folder, { recursive: true })]));

  /** A tab that has been given the key. Its test fails on any script error, policy breach or request elsewhere. */
  async function open(t, route, key = KEY) {
    const page = await browser.newPage({ viewport: LAPTOP });
    const faults = [];
    page.setDefaultTimeout(Number(process.env.PATIENCE_MS ?? 120_000));
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on("request", (request) => request.url().startsWith(server.url) || faults.push(request.url()));
    t.after(() => page.close().then(() => assert.deepEqual(faults, [])));
    await page.goto(`${server.url}/#${new URLSearchParams(route)}`);
    await page.getByLabel("Key").fill(key);
    await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
    return page;
  }

  async function call(path, body) {
    const method = body ? "POST" : "GET";
    const response = await fetch(server.url + path, {
      method,
      body: JSON.stringify(body),
      headers: { "x-api-key": KEY },
    });
    assert.equal(response.status, 200, await response.clone().text());
    return response.json();
  }

  const run = (graph, thread, input, more) =>
    call(`/threads/${thread}/runs/wait`, { assistant_id: graph, input, if_not_exists: "create", ...more });
  return { server, open, call, run };
}

export const link = (page, name) => page.getByRole("link", { name, exact: typeof name === "string" });
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
export const region = (page, name) => page.getByRole("region", { name, exact: true });
export const shown = (place, text) => place.getByText(text).first().waitFor();
export const reaches = (page, status) => shown(page.getByRole("status", { name: "Status" }), status);
export const tab = (page, name) => link(page.getByRole("navigation", { name: "Thread" }), name).click();
export const task = (page, name) => page.locator(".timeline").getByRole("link", { name });

/** Checks that the view fits a phone's width and a laptop's. */
export async function look(page, name) {
  for (const [viewport, colorScheme] of [
    [PHONE, "dark"],
    [LAPTOP, "light"],
  ]) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    if (process.env.SCREENSHOTS) {
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${viewport.width}.png`), fullPage: true });
    }
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), viewport.width, name);
  }
}
