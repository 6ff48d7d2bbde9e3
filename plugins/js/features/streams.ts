/** Web streams. */

import * as streams from "web-streams-polyfill";

const all = { ...streams, TextDecoderStream: sdk.TextDecoderStream, TextEncoderStream: sdk.TextEncoderStream };

sdk.defineGlobals(all);
sdk.definePartialModule("stream/web", all);
