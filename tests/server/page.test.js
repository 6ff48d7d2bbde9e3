// A React page on `useStream`, in Chromium, served from another origin than the API.

import assert from "node:assert/strict";
import { test } from "node:test";
import { build } from "esbuild";
import { here, launch, listen, serve } from "./support.js";

test("a page chats, rejoins after a reload, approves and edits", async (t) => {
  const { outputFiles } = await build({
    entryPoints: [here("page.jsx")],
    bundle: true,
    jsx: "automatic",
    write: false,
  });
  const origin = await listen((request, response) => {
    const isScript = request.url === "/page.js";
    response.setHeader("content-type", `text/${isScript ? "javascript" : "html"}; charset=utf-8`);
    response.end(isScript ? outputFiles[0].text : '<div id="root"></div><script src="/page.js"></script>');
  });
  const server = await serve("--allow-origin", origin);
  t.after(server.stop);
  const browser = await launch();
  t.after(() => browser.close());
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);

  const shown = (text) => page.getByText(text, { exact: true }).waitFor();
  const settled = async (last) => {
    await shown(last);
    await page.locator('main[aria-busy="false"]').waitFor();
    return page.locator("li, [role=alert]").allTextContents();
  };
  const send = async (text) => {
    await page.getByRole("textbox").fill(text);
    await page.keyboard.press("Enter");
  };

  await page.goto(`${origin}/?api=${server.url}`);
  await send("slowly");
  await shown("ai: you said");
  await page.reload();
  await shown("ai: you said");
  server.release();
  assert.deepEqual(await settled("ai: you said slowly"), ["human: slowly", "ai: you said slowly"]);

  await send("book Friday");
  await settled("Approve book Friday");
  await page.getByRole("button", { name: "Approve book Friday" }).click();
  const booked = await settled("ai: done: book Friday");
  assert.deepEqual(booked.slice(2), ["human: book Friday", "ai: you said book Friday", "ai: done: book Friday"]);

  await page.getByRole("button", { name: "Edit" }).click();
  assert.deepEqual(await settled("ai: you said edited"), ["human: edited", "ai: you said edited"]);
});
