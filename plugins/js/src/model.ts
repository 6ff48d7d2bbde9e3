/** Calls to models, whose errors have a status and a code. */

import { callAsync } from "./calls";

/** How the host ends the message of an endpoint's failure. */
const STATUS_AND_CODE = / \[(?:status (\d+), )?code ([\w.-]+)\]$/;

export function callModel<T>(capability: string, request: unknown): Promise<T> {
  return callAsync<T>(capability, request).catch((error: Error) => {
    const [, status, code] = STATUS_AND_CODE.exec(error.message) ?? [];
    if (code !== undefined) Object.assign(error, { code }, status && { status: Number(status) });
    throw error;
  });
}
