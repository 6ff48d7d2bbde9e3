/** `node:events`. */

import EventEmitter from "events/events.js";

sdk.defineModule("events", EventEmitter);
