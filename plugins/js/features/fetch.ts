/** `fetch`, `Headers`, `Request` and `Response`. */

import { fetch } from "./fetch/fetch";
import { Headers } from "./fetch/headers";
import { Request } from "./fetch/request";
import { Response } from "./fetch/response";

sdk.defineGlobals({ fetch, Headers, Request, Response });
