import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { listen } from "../server/support.js";
import { inspector, link, look, press, reaches, region, shown, stamp, tab, task } from "./support.js";

const orders = [];
const shop = await listen((request, response) => response.end(String(orders.push(request.headers.authorization))));
/** A model that books three days, and then repeats what the tool said. */
const booker = await listen(async (request, response) => {
  const results = (await json(request)).messages.filter(({ role }) => role === "tool").map(({ content }) => content);
  const book = (day, index) => ({ index, id: day, function: { name: "book", arguments: JSON.stringify({ day }) } });
  const delta = results.length ? { content: results.join(" | ") } : { tool_calls: ["Mon", "Tue", "Wed"].map(book) };
  response.writeHead(200, { "content-type": "text/event-stream" });
  response.end(`data: ${JSON.stringify({ choices: [{ delta, finish_reason: "stop" }] })}\n\n`);
});
const own = ["markup", "booking", "calling", "busy"].map((name) => `tests/inspector/graphs/${name}`);
const graphs = ["examples/reviews", "examples/dual-track", ...own];
const { server, open, call, run } = await inspector({ SHOP_URL: shop, BOOKER_URL: booker }, ...graphs);
const review = "Looks lovely, but the lid cracked after two days.";

test("a review is run from the form, and approved by keyboard", async (t) => {
  const page = await open(t, { graph: "reviews" });
  await page.getByLabel("review string").fill(" ");
  await press(page, "Start run");
  await shown(page.getByRole("alert"), "review");
  await page.getByLabel("review string").fill(review);
  await look(page, "run");
  await press(page, "Start run");
  await link(page, "approve, paused").waitFor();
  await look(page, "paused");
  await page.getByLabel("Answer").fill("yes");
  await page.keyboard.press("Enter");
  await link(page, "approve, done").waitFor();
  assert.equal(await page.locator(".edge.untaken title").allTextContents().then(String), "reply → end else");
  await tab(page, "state");
  await shown(page.locator("dl > div", { has: link(page, "approved") }), "true");
});

test("the inbox edits and answers, and a key says which node replaced it", async (t) => {
  await run("reviews", "lid", { review });
  const page = await open(t, { graph: "reviews", view: "inbox" });
  const card = page.getByRole("article", { name: "lid" });
  await card.getByText("Edit the state first").click();
  await card.getByLabel("Edit").fill('{"intent": "refund"}');
  await card.getByLabel("Answer").fill('{"reply": "A new lid is on its way."}');
  await look(page, "inbox");
  await press(card, "Answer");
  await shown(page, "Nothing is waiting");

  await link(page, "Threads").click();
  await link(page, "lid").waitFor();
  await look(page, "threads");
  await link(page, "lid").click();
  await tab(page, "state");
  await link(page, "intent").click();
  await shown(region(page, "Why intent"), "edit replaced it");
  await link(page, "reply").click();
  await page.reload();
  const latest = region(page, "Why reply").getByRole("article").first();
  await shown(latest, "approve replaced it");
  assert.equal(await latest.locator(".added").textContent(), "A new lid is on its way.");
  await look(page, "why");
});

test("the inbox shows a deadline, and answers a run that is still going", async (t) => {
  await call("/threads/busy/runs", { assistant_id: "busy", input: {}, if_not_exists: "create" });
  const page = await open(t, { graph: "busy", view: "inbox" });
  const card = page.getByRole("article", { name: "busy" });
  await shown(card, "Times out on");
  await press(card, "Yes");
  await shown(page, "Nothing is waiting");
  assert.equal((await call("/threads/busy")).status, "busy");
});

test("the timeline shows track A ending before track B", async (t) => {
  await run("dual-track", "pump", { question: "Is a heat pump worth it?" });
  const page = await open(t, { graph: "dual-track", thread: "pump" });
  await link(page, "follow_up, subgraph, done").click();
  await link(page, "follow_up/ask, done").waitFor();
  const bar = (name) => task(page, name).first().locator(".bar").boundingBox();
  const [a, b] = [await bar(/^follow_up,/), await bar(/^report,/)];
  assert.ok(a.x + a.width < b.x + b.width, "A ends first");
  await task(page, /^research,/)
    .first()
    .click();
  await shown(region(page, "Read"), "leads");
  await shown(region(page, "Delta"), "evidence");
  await shown(region(page, "Change").getByRole("region", { name: "rounds" }).locator(".added"), "1");
  await shown(region(page, "Outside calls"), "sleep 400ms");
  await look(page, "timeline");
});

test("the timeline shows each call to another node, with its input, result and log", async (t) => {
  await run("calling", "basket", {});
  const page = await open(t, { graph: "calling", thread: "basket" });
  await task(page, /^checkout\/price.*done/).click();
  await shown(region(page, "Call"), "tea");
  await shown(region(page, "Call"), "314");
  await task(page, /^checkout\/price.*failed/).click();
  await shown(region(page, "Task").getByRole("alert"), "not for sale");
  await shown(region(page, "Log"), "looking up gold");
});

test("a fork runs on an edited state, and is compared with the first branch", async (t) => {
  await run("reviews", "fork", { review: "Not bad at all, and it came a day early." });
  const page = await open(t, { graph: "reviews", thread: "fork", tab: "checkpoints" });
  await link(page, "1 sentiment").click();
  await shown(page, "Looking at checkpoint");
  await page.getByLabel("Delta").fill('{"sentiment": "negative"}');
  await press(page, "Fork and run");
  await shown(page, "approve asks");
  await press(page, "No");
  await link(page, "approve, done").waitFor();
  await link(page.getByRole("listitem").filter({ hasText: "branch" }), "compare").click();
  await shown(page, "From checkpoint");
  const sentiment = region(region(page, "Comparison"), "sentiment").locator("span");
  await sentiment.first().waitFor();
  assert.deepEqual(await sentiment.allTextContents(), ['"positive"', '"negative"']);
  await look(page, "compare");
});

test("a plugin is tried, swapped and rolled back", async (t) => {
  const word = async () => (await call("/runs/wait", { assistant_id: "stamps", input: {} })).log[0];
  await run("stamps", "recorded", {});
  const page = await open(t, { graph: "stamps", view: "plugins" });
  const upload = (buffer, name = "new.wasm") =>
    page.getByLabel("Component").setInputFiles({ name, mimeType: "application/octet-stream", buffer });
  const serving = page.getByRole("listitem").filter({ hasText: "serving" });
  await upload(Buffer.from("plain text"));
  await press(page, "Swap");
  await page.getByRole("alert").waitFor();
  await upload(await stamp("next"));
  await press(page, "Dry run");
  await shown(page, "1 of 1 recorded task would differ");
  assert.equal(await word(), "base");
  await press(page, "Swap");
  await shown(serving, "uploaded");
  assert.equal(await word(), "next");
  await look(page, "plugins");
  await press(page, "Roll back to this");
  await shown(serving, "from the graph file");
  assert.equal(await word(), "base");
  await upload(Buffer.from("export default () => ({ log: ['script'] });"), "mon nœud.js");
  await press(page, "Swap");
  await shown(serving, "uploaded");
  assert.equal(await word(), "script");
});

test("a chat streams its tokens, and can be cancelled", async (t) => {
  await run("chat", "talk", { messages: [{ role: "user", content: "hello" }] });
  const page = await open(t, { graph: "chat", thread: "talk" });
  const send = async () => {
    await page.getByLabel("Message", { exact: true }).fill("slowly");
    await press(page, "Send");
    await shown(page.locator(".streaming"), "you said");
    await link(page, "reply, running").waitFor();
  };
  await send();
  await look(page, "chat");
  server.release();
  await reaches(page, "done");
  await page.locator(".streaming").waitFor({ state: "detached" });
  const said = await page.locator(".message p").allTextContents();
  assert.deepEqual(said, ["hello", "you said hello", "slowly", "you said slowly"]);
  await send();
  await press(page, "Cancel");
  await link(page, "reply, cancelled").waitFor();
});

test("tool calls are approved, edited and rejected together", async (t) => {
  await run("booking", "days", { messages: [{ role: "user", content: "Book" }] });
  const page = await open(t, { graph: "booking", thread: "days" });
  await shown(page.getByRole("log"), 'book({"day":"Wed"})');
  const action = (number) => page.getByRole("group", { name: `${number}. book` });
  await action(1).getByLabel("Decision").selectOption("approve");
  await action(2).getByLabel("Decision").selectOption("edit");
  await action(2).getByLabel("Arguments").fill('{"day": "Fri"}');
  await action(3).getByLabel("Decision").selectOption("reject");
  await action(3).getByLabel("Reason").fill("closed");
  await look(page, "approval");
  await press(page, "Send decisions");
  await shown(page.getByRole("log"), "Booked Mon | Booked Fri | A person declined this call, saying: closed");

  await run("booking", "all", { messages: [{ role: "user", content: "Book" }] });
  const other = await open(t, { graph: "booking", thread: "all" });
  await press(other, "Approve all");
  await shown(other.getByRole("log"), "Booked Mon | Booked Tue | Booked Wed");
});

test("markup stays text, a replayed call says so, and no secret is shown", async (t) => {
  const text = "<img src=x onerror=alert(1)><marquee>hi</marquee>";
  await run("markup", "tags", { text, url: shop });
  const page = await open(t, { graph: "markup", thread: "tags" });
  const isText = async (place) => {
    await shown(place, text);
    assert.equal(await page.locator("main img, marquee").count(), 0);
  };
  await isText(page.locator(".question"));
  await page.getByLabel("Answer").fill("12345678901234567890123");
  await press(page, "Answer");
  await isText(page.getByRole("alert"));
  await isText(page.getByRole("log"));
  await tab(page, "state");
  await isText(page.locator("dl"));
  await shown(page.locator("dl"), "12345678901234567890123");
  await tab(page, "timeline");
  for (const [name, how] of [
    [/^write.*paused/, "live"],
    [/^write.*done/, "replayed"],
  ]) {
    await task(page, name).click();
    await shown(region(page, "Outside calls"), how);
    await isText(region(page, "Log"));
  }
  await look(page, "failed");
  await task(page, /^fail.*failed/).click();
  await isText(region(page, "Task").getByRole("alert"));

  assert.deepEqual(orders, ["Bearer hunter2-hunter2"]);
  const served = JSON.stringify([
    await call("/inspector/api/graphs"),
    await call("/inspector/api/steps?graph=markup&thread=tags"),
  ]);
  assert.ok(served.includes(`POST ${shop}/orders`));
  assert.doesNotMatch(served, /hunter2|sesame/);
});

test("only the page's own files are served without the key", async (t) => {
  const page = await open(t, {}, "wrong");
  await shown(page, "That key was refused");
  await look(page, "locked");
  assert.match(
    (await fetch(server.url)).headers.get("content-security-policy"),
    /^default-src 'none'; script-src 'self';/,
  );
  for (const name of ["graphs", "threads", "state", "steps", "explain"]) {
    assert.equal((await fetch(`${server.url}/inspector/api/${name}`)).status, 401);
  }
});
