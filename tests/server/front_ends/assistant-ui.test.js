// assistant-ui's LangGraph runtime in Chromium. It streams in the modes `messages`, `updates` and `custom`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { openPage, slowly } from "./support.js";

test("assistant-ui streams, rejoins, runs tools, approves and edits", async (t) => {
  const page = await openPage(t, "assistant-ui.jsx");
  const shown = (text) => page.getByText(text, { exact: true }).waitFor();
  const idle = () => page.locator('main[aria-busy="false"]').waitFor();
  const settled = async (last) => {
    await shown(last);
    await idle();
    return page.locator("li").allTextContents();
  };
  const type = async (box, text) => {
    await page.getByLabel(box).fill(text);
    await page.keyboard.press("Enter");
  };

  const { text, release } = slowly();
  await idle();
  await type("new", text);
  await shown("you said");
  await page.reload();
  await shown("you said");
  await release();
  const first = [text, "you said slowly"];
  assert.deepEqual(await settled("you said slowly"), first);

  await type("new", "weather in Oslo and Rome");
  const second = [
    "weather in Oslo and Rome",
    "Let me look.",
    "weather(Oslo): sunny in Oslo",
    "weather(Rome): sunny in Rome",
    "Done: sunny in Oslo, sunny in Rome",
  ];
  assert.deepEqual(await settled(second.at(-1)), [...first, ...second]);

  await type("new", "book Friday");
  await settled("Approve book");
  await page.reload();
  await page.getByRole("button", { name: "Approve book" }).click();
  const third = ["book Friday", "book(Friday): booked Friday", "Done: booked Friday"];
  assert.deepEqual(await settled(third.at(-1)), [...first, ...second, ...third]);

  await page.getByRole("button", { name: "Edit" }).nth(1).click();
  await type("edited", "never mind");
  const edited = [...first, "never mind", "you said never mind"];
  assert.deepEqual(await settled(edited.at(-1)), edited);
  await page.reload();
  assert.deepEqual(await settled(edited.at(-1)), edited);
});
