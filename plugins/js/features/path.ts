/** `node:path`. */

import * as pathe from "pathe";

const { default: _proxy, ...path } = pathe;

sdk.defineModule("path", path);
