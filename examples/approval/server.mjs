// A booking service to try the example against. It books whatever it is sent, so a repeated request would show.

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

/** @type {object[]} */
const bookings = [];

/**
 * @param {import("node:http").IncomingMessage} request
 * @returns {Promise<[status: number, body: unknown]>}
 */
async function answer(request) {
  if (request.url !== "/bookings") return [404, { error: "the only path is /bookings" }];
  if (request.method === "GET") return [200, bookings];
  if (request.method !== "POST") return [405, { error: "use GET or POST" }];
  const order = Object(await json(request).catch(() => null));
  if (typeof order.day !== "string") return [400, { error: 'expected JSON such as {"day": "Friday"}' }];
  const booking = { id: bookings.length + 1, day: order.day, request: order.request };
  bookings.push(booking);
  console.log(`booked ${JSON.stringify(booking)}`);
  return [201, booking];
}

const server = createServer(async (request, response) => {
  const [status, body] = await answer(request);
  response.writeHead(status, { "content-type": "application/json" }).end(`${JSON.stringify(body)}\n`);
});
server.on("error", (error) => {
  console.error(`${error.message}; set BOOKING_PORT to a free port`);
  process.exitCode = 1;
});
server.listen(Number(process.env.BOOKING_PORT || 8787), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`taking bookings at http://127.0.0.1:${port}/bookings`);
});
