import assert from "node:assert/strict";
import { generateKeyPairSync, sign } from "node:crypto";
import { test } from "node:test";
import { listen } from "../server/support.js";
import { inspector, link, reaches, shown } from "./support.js";

const { publicKey, privateKey } = generateKeyPairSync("ed25519");
const keys = await listen((_, response) =>
  response.end(JSON.stringify({ keys: [publicKey.export({ format: "jwk" })] })),
);
const { server, open, run } = await inspector({}, `--jwks=${keys}`, "--issuer=id", "--audience=osier");

function token(sub) {
  const parts = [{ alg: "EdDSA" }, { sub, iss: "id", aud: "osier", exp: Date.now() / 1000 + 3600 }];
  const signed = parts.map((part) => Buffer.from(JSON.stringify(part)).toString("base64url")).join(".");
  return `${signed}.${sign(null, Buffer.from(signed), privateKey).toString("base64url")}`;
}

test("a user's token shows their own threads, and no plugins", async (t) => {
  await run("stamps", "the-operators", {});
  await fetch(`${server.url}/threads/adas/runs/wait`, {
    method: "POST",
    headers: { authorization: `Bearer ${token("ada")}` },
    body: JSON.stringify({ assistant_id: "stamps", input: {}, if_not_exists: "create" }),
  });
  const page = await open(t, { graph: "stamps", view: "threads" }, token("ada"));
  await link(page, /adas/).waitFor();
  assert.equal(await page.getByText("the-operators").count(), 0);
  await link(page, /adas/).click();
  await reaches(page, "done");
  await link(page, "Plugins").click();
  await shown(page, "only the server's operator may do this");
});
