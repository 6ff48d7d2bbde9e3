/** The two things that differ from one task to the next. They come from the host, so they repeat on a replay. */

import host from "osier:node/host@0.1.0";

let reads = 0;

/** Nanoseconds since 1970. */
export function clock(): bigint {
  reads++;
  return host.now();
}

/** 64 random bits. */
export function entropy(): bigint {
  reads++;
  return host.random();
}

/** Does `work`, and says whether it could come out differently in another task. */
export function varies(work: () => void): boolean {
  const before = reads;
  work();
  return reads > before;
}
