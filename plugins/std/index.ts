/** The ready-made nodes, by the names that follow `std:`. They use nothing that another plugin could not. */

import { trimMessages } from "./trim-messages";

export { agent } from "./agent";
export { approve } from "./approve";
export { chat } from "./chat";
export { handoff } from "./handoff";
export { http } from "./http";
export { trimMessages as "trim-messages" };
