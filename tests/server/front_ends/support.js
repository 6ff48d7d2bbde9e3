// What `test_front_ends.py` gives a script: the server or cluster of `graphs/concierge`, and its model's gates.

import { request as forward } from "node:http";
import { pipeline } from "node:stream";
import { build } from "esbuild";
import { here, launch, listen } from "../support.js";

const servers = process.env.OSIER_URLS.split(" ");
let requests = 0;

/** Passes a request to each server in turn, as a load balancer does. */
function balance(request, response) {
  const { method, headers, url } = request;
  const upstream = forward(servers[requests++ % servers.length] + url, { method, headers, agent: false }, (reply) => {
    response.writeHead(reply.statusCode, reply.headers).flushHeaders();
    pipeline(reply, response, () => {});
  });
  upstream.on("error", () => response.destroy());
  response.on("close", () => upstream.destroy());
  request.pipe(upstream);
}

/** The API's URL. */
export const api = () => listen(balance);

/** What to say so that the model stops after "you said ", and what lets it go on. */
export function slowly() {
  const gate = crypto.randomUUID();
  return { text: `slowly ${gate}`, release: () => fetch(`${process.env.MOCK_URL}/open/${gate}`, { method: "POST" }) };
}

/** Opens a React page of this folder in Chromium. The API is at the page's own origin. */
export async function openPage(t, file) {
  const entryPoints = [here(`front_ends/${file}`)];
  const { outputFiles } = await build({ entryPoints, bundle: true, jsx: "automatic", write: false });
  const origin = await listen((request, response) => {
    if (request.url !== "/" && request.url !== "/page.js") return balance(request, response);
    const isScript = request.url === "/page.js";
    response.setHeader("content-type", `text/${isScript ? "javascript" : "html"}; charset=utf-8`);
    response.end(isScript ? outputFiles[0].text : '<div id="root"></div><script src="/page.js"></script>');
  });
  const browser = await launch();
  t.after(() => browser.close());
  const page = await browser.newPage();
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => console.error(error));
  await page.goto(origin);
  return page;
}
