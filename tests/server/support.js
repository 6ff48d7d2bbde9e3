// A real `osier serve`, the model that it calls, and a browser.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const here = (path) => fileURLToPath(new URL(path, import.meta.url));

export async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const quiet = ["gpu", "quic", "background-networking", "component-update", "sync"].map((it) => `--disable-${it}`);
  return chromium.launch({ executablePath, args: [...quiet, "--no-first-run"] });
}

/** Serves the chat graph, with no key. */
export const serve = (...options) => serveWith({}, ...options);

/** The model repeats what it is told. If that is "slowly", it holds back its last token until `release`. */
export async function serveWith(variables, ...options) {
  const held = [];
  const model = await listen(async (request, response) => {
    const said = (await json(request)).messages.at(-1).content;
    const chunk = (delta, finish_reason) => `data: ${JSON.stringify({ choices: [{ delta, finish_reason }] })}\n\n`;
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.write(chunk({ content: "you " }) + chunk({ content: "said " }));
    if (said === "slowly") await new Promise((release) => held.push(release));
    response.end(chunk({ content: said }, "stop"));
  });
  const folder = await mkdtemp(join(tmpdir(), "osier-"));
  const command = ["serve", here("graphs/chat"), "--json", "--port", "0", "--store", join(folder, "s.db"), ...options];
  const env = { ...process.env, MOCK_URL: model, OSIER_API_KEY: "", ...variables };
  const server = spawn(process.env.OSIER_BIN, command, { env, stdio: ["ignore", "pipe", "inherit"] });
  const [line] = await once(createInterface(server.stdout), "line");
  return {
    url: JSON.parse(line).url,
    release() {
      for (const release of held.splice(0)) release();
    },
    async stop() {
      server.kill("SIGKILL");
      await once(server, "exit");
      await rm(folder, { recursive: true });
    },
  };
}
