/** The ready-made nodes, by the names that follow `std:`. They use nothing that another plugin could not. */

import { trimMessages } from "./trim-messages.ts";

export { agent } from "./agent.ts";
export { approve } from "./approve.ts";
export { chat } from "./chat.ts";
export { http } from "./http.ts";
export { trimMessages as "trim-messages" };
