;; A node that writes its WORD to `log`, after running BODY.
(component
  (import "osier:node/host@0.1.0" (instance $host (export "interrupt" (func (param "question" string) (result string)))))
  (core module $heap
    (memory (export "memory") 1)
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024)))
  (core instance $heap (instantiate $heap))
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "realloc" (core func $realloc))
  (core func $interrupt (canon lower (func $host "interrupt") (memory $memory) (realloc $realloc)))
  (core module $node
    (import "host" "memory" (memory 1))
    (import "host" "interrupt" (func $interrupt (param i32 i32 i32)))
    ;; At 0 is `ok` with the 32 bytes at 32.
    (data (i32.const 4) "\20\00\00\00\20\00\00\00")
    (data (i32.const 32) "{\"log\": [\"WORD\"]}                    ")
    (func $ask (call $interrupt (i32.const 32) (i32.const 32) (i32.const 16)))
    (func (export "run") (param i32 i32) (result i32) BODY (i32.const 0))
    (func (export "reduce") (param i32 i32 i32 i32 i32 i32 i32) (result i32) unreachable))
  (core instance $node (instantiate $node
    (with "host" (instance (export "memory" (memory $memory)) (export "interrupt" (func $interrupt))))))
  (func (export "run") (param "function" string) (result (result string (error string)))
    (canon lift (core func $node "run") (memory $memory) (realloc $realloc)))
  (func (export "reduce") (param "function" string) (param "current" (option string)) (param "write" string)
    (result (result string (error string)))
    (canon lift (core func $node "reduce") (memory $memory) (realloc $realloc))))
