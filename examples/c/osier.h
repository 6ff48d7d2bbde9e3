// The part of wit/node.wit that this node uses, laid out by the component model's canonical ABI.
// `wit-bindgen c` generates the same for all of it.

#pragma once

#include <stdbool.h>
#include <stdlib.h>

#define HOST(name) __attribute__((import_module("osier:node/host@0.1.0"), import_name(name)))
#define EXPORT(name) __attribute__((export_name(name)))

// UTF-8, with no NUL at its end.
typedef struct {
  const char *bytes;
  size_t length;
} string;

// result<string, string>
typedef struct {
  bool failed;
  string text;
} outcome;

// result<option<json>, string>
typedef struct {
  bool failed;
  union {
    struct {
      bool is_set;
      string json;
    } value;
    string error;
  };
} reading;

// A string argument is a pointer and a length. A result of more than one number goes to a last pointer.
HOST("read") void host_read(const char *key, size_t length, reading *result);

// The host calls this to make room for what it hands over. Nothing is freed: each task has a fresh instance.
EXPORT("cabi_realloc") void *cabi_realloc(void *old, size_t old_size, size_t align, size_t size) {
  (void)old_size;
  void *room = size == 0 ? (void *)align : realloc(old, size);
  if (room == NULL) abort();
  return room;
}
