// One step of the Collatz sequence. The graph loops it, counts the steps and keeps the peak.

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "osier.h"

static outcome *finish(bool failed, string text) {
  static outcome result;
  result = (outcome){failed, text};
  return &result;
}

static outcome *fail(const char *why) { return finish(true, (string){why, strlen(why)}); }

// `function` is what follows `#` in the graph file, which a plugin with one node can ignore.
EXPORT("run") outcome *run(const char *function, size_t length) {
  (void)function, (void)length;

  reading read;
  host_read("n", 1, &read);
  if (read.failed) return finish(true, read.error);
  if (!read.value.is_set) return fail("`n` is unset; give it in the input");

  char *rest;
  uint64_t n = strtoull(strndup(read.value.json.bytes, read.value.json.length), &rest, 10);
  if (*rest != '\0') return fail("`n` must be written as plain digits");
  if (n > (INT64_MAX - 1) / 3) return fail("`n` is too large to triple in 64 bits");
  uint64_t next = n % 2 == 0 ? n / 2 : 3 * n + 1;

  // Prints become the task's log. `run` returns without exiting, so nothing else would flush them.
  printf("%" PRIu64 " -> %" PRIu64 "\n", n, next);
  fflush(stdout);

  static char delta[96];
  int size = snprintf(delta, sizeof delta, "{\"n\":%" PRIu64 ",\"steps\":1,\"peak\":%" PRIu64 "}", next,
                      next > n ? next : n);
  return finish(false, (string){delta, (size_t)size});
}
