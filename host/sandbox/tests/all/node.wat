;; A node whose `run` is filled in by each test. It returns what `$reply` points to: `{}` unless a call changes it.
(component
  (import "osier:node/host@0.1.0" (instance $host
    (export "read" (func (param "key" string) (result (result (option string) (error string)))))
    (export "input" (func (result string)))
    (export "interrupt" (func (param "question" string) (result string)))
    (export "emit" (func (param "value" string)))
    (export "log" (func (param "text" string)))
    (export "now" (func (result u64)))
    (export "random" (func (result u64)))
    (export "start" (func (param "capability" string) (param "request" string) (result u32)))
    (export "wait" (func (param "call" (option u32)) (result (tuple u32 (result string (error string))))))))

  (core module $heap
    (memory (export "memory") 1)
    (func (export "realloc") (param i32 i32 i32) (param $size i32) (result i32)
      (i32.shl (memory.grow (i32.add (i32.shr_u (local.get $size) (i32.const 16)) (i32.const 1))) (i32.const 16))))
  (core instance $heap (instantiate $heap))
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "realloc" (core func $realloc))

  (core func $read (canon lower (func $host "read") (memory $memory) (realloc $realloc)))
  (core func $input (canon lower (func $host "input") (memory $memory) (realloc $realloc)))
  (core func $interrupt (canon lower (func $host "interrupt") (memory $memory) (realloc $realloc)))
  (core func $emit (canon lower (func $host "emit") (memory $memory)))
  (core func $log (canon lower (func $host "log") (memory $memory)))
  (core func $now (canon lower (func $host "now")))
  (core func $random (canon lower (func $host "random")))
  (core func $start (canon lower (func $host "start") (memory $memory)))
  (core func $wait (canon lower (func $host "wait") (memory $memory) (realloc $realloc)))

  (core module $node
    (import "host" "memory" (memory 1))
    (import "host" "read" (func $read (param i32 i32 i32)))
    (import "host" "input" (func $load-input (param i32)))
    (import "host" "interrupt" (func $interrupt (param i32 i32 i32)))
    (import "host" "emit" (func $emit (param i32 i32)))
    (import "host" "log" (func $log (param i32 i32)))
    (import "host" "now" (func $now (result i64)))
    (import "host" "random" (func $random (result i64)))
    (import "host" "start" (func $start (param i32 i32 i32 i32) (result i32)))
    (import "host" "wait" (func $wait (param i32 i32 i32)))
    (table 1 funcref)
    (global $reply i32 (i32.const 4))
    (data (i32.const 8) "\20\00\00\00\02\00\00\00")
    (data (i32.const 32) "{}")

    (func $input (result i32 i32)
      (call $load-input (i32.const 16))
      (i32.load (i32.const 16))
      (i32.load (i32.const 20)))
    ;; Starts the capability that the function's name gives, with the task's input as its request.
    (func $begin (param i32 i32) (drop (call $start (local.get 0) (local.get 1) (call $input))))
    (func $finish (call $wait (i32.const 0) (i32.const 0) (i32.const 0)))
    (func $ask (call $interrupt (call $input) (i32.const 8)))
    (func $recurse (call $recurse))
    ;; FIELDS

    (func (export "run") (param i32 i32) (result i32)
      ;; BODY
      (global.get $reply))
    (func (export "reduce") (param i32 i32 i32 i32 i32 i32 i32) (result i32)
      ;; Keeps the current value, if there is one.
      (i32.store (i32.const 8) (select (local.get 3) (local.get 5) (local.get 2)))
      (i32.store (i32.const 12) (select (local.get 4) (local.get 6) (local.get 2)))
      ;; BODY
      (global.get $reply)))
  (core instance $node (instantiate $node (with "host" (instance
    (export "memory" (memory $memory)) (export "read" (func $read)) (export "input" (func $input))
    (export "interrupt" (func $interrupt)) (export "emit" (func $emit)) (export "log" (func $log))
    (export "now" (func $now)) (export "random" (func $random))
    (export "start" (func $start)) (export "wait" (func $wait))))))

  (func (export "run") (param "function" string) (result (result string (error string)))
    (canon lift (core func $node "run") (memory $memory) (realloc $realloc)))
  (func (export "reduce")
    (param "function" string) (param "current" (option string)) (param "write" string)
    (result (result string (error string)))
    (canon lift (core func $node "reduce") (memory $memory) (realloc $realloc))))
