// What is loaded and drawn must not grow with the store. Times are reported, since a busy machine would fail a limit.

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspector, link, look, shown, tab, task } from "./support.js";

const { server, open, run } = await inspector({});

async function timed(t, page, route, ready) {
  await page.goto("about:blank");
  const since = performance.now();
  await page.goto(`${server.url}/#${new URLSearchParams(route)}`);
  await ready.waitFor();
  t.diagnostic(`opened in ${Math.round(performance.now() - since)} ms`);
  assert.ok((await page.locator("*").count()) < 2_000);
}

test("a thread of 10,000 checkpoints opens on its latest page", async (t) => {
  await run("stamps", "long", {}, { context: { forever: true } });
  const page = await open(t, {});
  await timed(t, page, { graph: "stamps", thread: "long" }, task(page, "stamp, step 10000, done"));
  await look(page, "long");
  await tab(page, "checkpoints");
  await link(page, "Older checkpoints").click();
  await link(page, "9601 stamp").waitFor();
  assert.equal(await page.getByRole("listitem").count(), 200);
});

test("a list of 10,000 threads opens on its latest page", async (t) => {
  const client = async (_, n) => {
    for (let turn = 0; turn < 200; turn++) await run("stamps", `t-${n}-${turn}`, {});
  };
  await Promise.all(Array.from({ length: 50 }, client));
  const page = await open(t, {});
  await timed(t, page, { graph: "stamps", view: "threads", status: "done" }, page.getByText("1–50 of 10,000"));
  await link(page, "Older").click();
  await shown(page, "51–100 of 10,000");
});
