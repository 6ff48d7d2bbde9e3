//! Each way to misbehave, and how it must end.

use osier::FailureKind::{self, Delta, Denied, Limit, Node};

use super::component;

pub struct Case {
    pub name: &'static str,
    /// `None` for the function of this name in the Rust fixture.
    pub wasm: Option<Vec<u8>>,
    /// More of the node's table in the graph file.
    pub settings: &'static str,
    /// The failure's kind and a part of its message, or `None` if the node must finish having found nothing.
    pub failure: Option<(FailureKind, &'static str)>,
}

impl Case {
    fn fails(self, kind: FailureKind, message: &'static str) -> Self {
        Self { failure: Some((kind, message)), ..self }
    }

    fn runs_out_of_cpu(self) -> Self {
        Self { settings: "limits.cpu = '100ms'", ..self }.fails(Limit, "cpu limit of 100ms")
    }

    fn given(self, settings: &'static str) -> Self {
        Self { settings, ..self }
    }
}

fn rust(name: &'static str) -> Case {
    Case { name, wasm: None, settings: "", failure: None }
}

fn wat(name: &'static str, fields: &str, body: &str) -> Case {
    Case { wasm: Some(component(fields, body)), ..rust(name) }
}

fn with_handles(name: &'static str, body: &str) -> Case {
    let text = include_str!("../../fixtures/misbehaving/handles.wat").replace(";; BODY", body);
    Case { wasm: Some(wat::parse_str(text).unwrap()), ..rust(name) }
}

fn returning(name: &'static str, delta: impl AsRef<[u8]>) -> Case {
    let escaped: String = delta.as_ref().iter().map(|byte| format!("\\{byte:02x}")).collect();
    wat(name, &format!(r#"(data (i32.const 64) "{escaped}")"#), &point_at(64, delta.as_ref().len()))
}

fn point_at(address: usize, length: usize) -> String {
    format!("(i32.store (i32.const 8) (i32.const {address})) (i32.store (i32.const 12) (i32.const {length}))")
}

/// Puts `length` of one character at 65536.
fn fill(character: char, length: usize) -> String {
    let (pages, byte) = (length.div_ceil(65536), u32::from(character));
    format!(
        "(drop (memory.grow (i32.const {pages}))) (memory.fill (i32.const 65536) (i32.const {byte}) (i32.const {length}))"
    )
}

fn forever(body: &str) -> String {
    format!("(loop {body} (br 0))")
}

pub fn all() -> Vec<Case> {
    [spinning(), growing(), flooding(), bad_results(), prying()].into_iter().flatten().collect()
}

fn spinning() -> Vec<Case> {
    // With no loop or call of its own, a guest never yields.
    let unbroken = |call: &str| call.repeat(1000);
    let padded = fill(' ', 8 << 20) + "(i32.store8 (i32.const 65536) (i32.const 49))";
    let start = "(drop (call $start (i32.const 0) (i32.const 0) (i32.const 65536) (i32.const 8388608)))";
    let emit = "(call $emit (i32.const 65536) (i32.const 8388608))";
    let has = "(drop (call $has (local.get 0) (i32.const 65536) (i32.const 25165824)))";
    let from_list = "(call $from-list (i32.const 16) (i32.const 1) (i32.const 64))";
    vec![
        wat("spin", "", &forever("")).runs_out_of_cpu(),
        wat("spin_at_start", "(func $spin (loop (br 0))) (start $spin)", "").runs_out_of_cpu(),
        wat("spin_by_tail_calls", "(func $again (return_call $again))", "(call $again)").runs_out_of_cpu(),
        wat("spin_on_the_clock", "", &forever("(drop (call $now))")).runs_out_of_cpu(),
        wat("unbroken_starts", "", &(padded.clone() + &unbroken(start))).runs_out_of_cpu(),
        wat("unbroken_events", "", &(padded + &unbroken(emit))).runs_out_of_cpu(),
        with_handles("unbroken_wasi", &format!("(local.set 0 (call $fields)) {}", unbroken(has))).runs_out_of_cpu(),
        with_handles("unbroken_wasi_without_handles", &unbroken(from_list)).runs_out_of_cpu(),
        wat("recurse", "", "(call $recurse)").fails(Limit, "stack limit of 1 MiB"),
        wat("recurse_at_start", "(start $recurse)", "").fails(Limit, "stack limit of 1 MiB"),
    ]
}

fn growing() -> Vec<Case> {
    const MEMORY: &str = "memory limit of 256 MiB";
    let grow = "(memory.fill (i32.shl (memory.grow (i32.const 100)) (i32.const 16)) (i32.const 1) (i32.const 6553600))";
    let allocate = "(global.set $kept (array.new $list (global.get $kept) (i32.const 1000000)))";
    vec![
        wat("grow_memory", "", &forever(grow)).fails(Limit, MEMORY),
        wat("start_large", "(memory 60000)", "").fails(Limit, MEMORY),
        wat("share_out_memory", &"(memory 2000)".repeat(3), "").fails(Limit, MEMORY),
        wat(
            "grow_gc_heap",
            "(type $list (array anyref)) (global $kept (mut anyref) (ref.null any))",
            &forever(allocate),
        )
        .given("limits = { cpu = '5m', memory = '32MiB' }")
        .fails(Limit, "memory limit of 32 MiB"),
        wat("grow_table", "", &forever("(drop (table.grow (ref.null func) (i32.const 9999)))"))
            .fails(Limit, "table limit of 100000"),
        with_handles("hoard_own_handles", &forever("(drop (call $own (i32.const 0)))"))
            .fails(Limit, "handle limit of 4096"),
        rust("hoard_streams").fails(Limit, "handle limit of 4096"),
        rust("hoard_headers").fails(Limit, "handle limit of 4096"),
        rust("long_url").fails(Limit, "request line limit"),
        rust("much_randomness").fails(Limit, "random bytes per call limit of 1 MiB"),
    ]
}

fn flooding() -> Vec<Case> {
    vec![
        wat("flood_log", "", &forever("(call $log (i32.const 0) (i32.const 9999))")).fails(Limit, "log limit of 1 MiB"),
        wat("flood_calls", "", &forever("(call $begin (local.get 0) (local.get 1))"))
            .fails(Limit, "outside call limit of 1000"),
        rust("flood_prints").fails(Limit, "log limit of 1 MiB"),
        rust("flood_events").fails(Limit, "event limit of 16 MiB"),
        rust("flood_sends").given("limits.cpu = '5m'\ngoto = 'healthy'").fails(Limit, "fan-out limit of 100000"),
        rust("flood_journal")
            .given("limits.cpu = '5m'\nallow.memory = ['notes']")
            .fails(Limit, "journal limit of 64 MiB"),
        rust("flood_in_flight").fails(Limit, "calls in flight limit of 64 MiB"),
        rust("flood_body").fails(Limit, "body size limit of 16 MiB"),
        rust("deep_event").fails(Limit, "depth limit of 100"),
        rust("deep_question").fails(Limit, "depth limit of 100"),
    ]
}

fn bad_results() -> Vec<Case> {
    let of_size = |length| fill('1', length) + &point_at(65536, length);
    let deep = format!(r#"{{"found":{}{}}}"#, "[".repeat(9999), "]".repeat(9999));
    vec![
        wat("huge_delta", "", &of_size(17 << 20)).fails(Limit, "size limit of 16 MiB"),
        wat("vast_delta", "", &of_size(200 << 20)).fails(Limit, "size limit of 16 MiB"),
        wat("huge_error", "", &(of_size(20 << 20) + "(i32.store (i32.const 4) (i32.const 1))")).fails(Node, "1…1"),
        wat("delta_out_of_bounds", "", &point_at(1 << 30, 2)).fails(Node, "out of bounds"),
        wat("wait_for_nothing", "", "(call $finish)").fails(Node, "not under way"),
        returning("deep_delta", deep).fails(Limit, "depth limit of 100"),
        returning("not_text", b"\xff\xfe").fails(Node, "utf-8"),
        returning("not_json", r#"{"found":[NaN]}"#).fails(Delta, "not valid JSON"),
        returning("lone_surrogate", r#"{"found":["\ud800"]}"#).fails(Delta, "lone surrogate"),
        returning("not_an_object", "[1]").fails(Delta, "must be an object"),
        returning("wrong_shape", r#"{"found":1}"#).fails(Delta, "bad write to `found`"),
        returning("undeclared_key", r#"{"found":[1],"other":1}"#).fails(Delta, "undeclared key `other`"),
        returning("write_hidden", r#"{"hidden":[1]}"#).fails(Delta, "not in the node's `writes`"),
        returning("overwrite", r#"{"found":{"\u005f_overwrite__":[1]}}"#).fails(Denied, "allow.rewrite"),
        returning("as_system", r#"{"messages":{"role":"system"}}"#).fails(Denied, "allow.roles"),
        returning("as_developer", r#"{"messages":[{"r\u006fle":"developer"}]}"#).fails(Denied, "allow.roles"),
        returning("as_user", r#"{"messages":{"role":"assistant","type":"human"}}"#).fails(Denied, "allow.roles"),
        returning("as_unknown", r#"{"messages":{"role":"User"}}"#).fails(Denied, "allow.roles"),
        rust("wasi_exit").fails(Node, "exited with status 0"),
    ]
}

fn prying() -> Vec<Case> {
    // Traps at anything in memory that it did not put there, and then leaves something everywhere.
    let scavenge = "(drop (memory.grow (i32.const 63)))
        (local.set 0 (i32.const 1024))
        (loop
          (if (i32.load (local.get 0)) (then unreachable))
          (i32.store (local.get 0) (i32.const -1))
          (br_if 0 (i32.lt_u (local.tee 0 (i32.add (local.get 0) (i32.const 4))) (i32.const 4194304))))
        (if (i32.or (global.get $ran) (i32.ne (table.size) (i32.const 1))) (then unreachable))
        (global.set $ran (i32.const 1))
        (drop (table.grow (ref.null func) (i32.const 1)))";
    let scavenger = |name| wat(name, "(global $ran (mut i32) (i32.const 0))", scavenge);
    vec![
        scavenger("scavenge_after_others"),
        scavenger("scavenge_after_itself"),
        rust("files"),
        rust("environment"),
        rust("lookup"),
        rust("list_keys"),
        rust("tcp").fails(Node, "access-denied"),
        rust("udp").fails(Node, "access-denied"),
        rust("read_hidden").fails(Denied, "not in the node's `reads`"),
        rust("tail_hidden").fails(Denied, "not in the node's `reads`"),
        rust("count_hidden").fails(Denied, "not in the node's `reads`"),
        rust("context").fails(Denied, "allow.context"),
        rust("get").fails(Denied, "allow.http"),
        rust("wasi_get").fails(Denied, "allow.http"),
        rust("chat").fails(Denied, "allow.models"),
        rust("recall").fails(Denied, "allow.memory"),
        rust("goto").fails(Denied, "`goto` list"),
    ]
}
