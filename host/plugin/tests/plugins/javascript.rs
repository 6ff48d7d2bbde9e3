use osier_graph::Json;

use crate::support::{Folder, SANDBOX, STATE};

/// A script whose line 2 is `body`.
fn node(body: &str) -> Folder {
    Folder::new(&[("a.js", &format!("export default async function a(state, ctx) {{\n{body}\n}}"))])
}

#[tokio::test]
async fn state_reads_as_ordinary_values_and_exactly() {
    for (body, delta) in [
        ("return { ...state }", STATE),
        ("return structuredClone({ ...state })", STATE),
        ("return { a: Object.keys(state) }", r#"{"a":["name","greeting","docs","big"]}"#),
        ("return { a: ['unset' in state, 'name' in state, state.unset ?? 0] }", r#"{"a":[false,true,0]}"#),
        ("return { a: state.big.map((item) => typeof item) }", r#"{"a":["bigint","bigint","number","string"]}"#),
        ("return { a: state.docs[0].ranks.slice().sort() }", r#"{"a":[1,2,3]}"#),
        ("return { a: [Array.isArray(state.docs), state.docs.indexOf(state.docs[0])] }", r#"{"a":[true,0]}"#),
        ("return { a: JSON.stringify(state.docs) }", r#"{"a":"[{\"ranks\":[3,1,2]}]"}"#),
        ("", "{}"),
    ] {
        node(body).returns("a.js", delta).await;
    }
}

#[tokio::test]
async fn changing_state_fails_at_that_line() {
    for body in ["state.name = 1", "state.docs.push(1)", "delete state.docs[0].ranks", "state.docs[0].ranks.sort()"] {
        node(body).fails("a.js", &["return a delta", "a.js:2:"]).await;
    }
    node("return state").fails("a.js", &["return a delta"]).await;
}

#[tokio::test]
async fn mistakes_are_named() {
    for (body, words) in [
        ("return { a: state.nmae }", &["there is no key `nmae`", "a.js:2:"][..]),
        ("return { a: [0 / 0] }", &["NaN"]),
        ("return { a: 1 / 0 }", &["`a` is Infinity"]),
        (r"return { a: '\ud800' }", &["lone surrogate"]),
        ("return { a: new Set() }", &["a Set"]),
        ("return { a: ctx.sleep(0) }", &["`await` it"]),
        ("await new Promise(() => {})", &["never settle"]),
        ("Promise.reject(new Error('lost'))", &["lost", "a.js:2:"]),
        ("ctx.goto(7)", &["name of a node", "a.js:2:"]),
        ("await ctx.sleep('long')", &["sleep", "a.js:2:"]),
        ("await fetch('/')", &["not a whole URL", "a.js:2:"]),
        ("await import('node:net')", &["node:net", "no sockets", "async_hooks, buffer"]),
        ("new URL('./a.txt', import.meta.url)", &["no `import.meta.url`", "allow.files", "a.js:2:"]),
        ("__dirname + '/a.txt'", &["`__dirname`", "allow.files"]),
        ("let let", &["a.js:2:"]),
    ] {
        node(body).fails("a.js", words).await;
    }
}

#[tokio::test]
async fn a_value_with_no_json_form_is_an_error() {
    // One script, since each new one costs a build.
    let script = r#"
        const cycle = {};
        cycle.self = cycle;
        class Buffer extends Uint8Array { toJSON() { return { data: [...this] } } }
        const cases = [
          [new Uint8Array([255, 0, 1]), "`a` is a Uint8Array"], [new Buffer(1), "a Uint8Array"],
          [new Float64Array(1), "a Float64Array"], [new ArrayBuffer(1), "an ArrayBuffer"],
          [new DataView(new ArrayBuffer(1)), "a DataView"], [Object.assign(new Error(), { code: 1 }), "an Error"],
          [/x/, "a RegExp"], [new WeakMap(), "a WeakMap"], [new Map([[1, 2]]).keys(), "Array.from"],
          [new URLSearchParams("a=1"), "URLSearchParams"], [Promise.resolve(), "`await` it"],
          [{ n: 1, f() {} }, "`f` is a function"], [Symbol(), "a symbol"], [new Date(NaN), "an invalid Date"],
          [[1, undefined], "item 1 of a list is undefined"], [new Array(1), "item 0"], [new Number(NaN), "NaN"],
          [{ "\ud800": 1 }, "lone surrogate"], [cycle, "circular"],
        ];
        export function unrefused(_, ctx) {
          const calls = [ctx.emit, ctx.interrupt, (it) => ctx.send("a", it), (it) => ctx.memory.put("a", "b", it)];
          const outcome = (call, a) => { try { call({ b: 1, a }); return "accepted" } catch (e) { return e.message } };
          const missed = calls.flatMap((call) => cases.filter(([a, words]) => !outcome(call, a).includes(words)));
          return { missed: missed.map(([, words]) => words) };
        }
        export const delta = () => ({ a: new Uint8Array([255, 0, 1]) });
        export const chat = (_, ctx) => ctx.chat({ messages: [{ role: "user", content: new Uint8Array(1) }] });
        export const kept = () => ({
          a: [new Date(0), new URL("http://a/"), new (class { n = 1 })(), Object.create(null), 1n, null, new String("s")],
          b: undefined,
        });"#;
    let folder = Folder::new(&[("a.js", script)]);
    folder.returns("a.js#unrefused", r#"{"missed":[]}"#).await;
    folder.fails("a.js#delta", &["`a` is a Uint8Array", "toBase64"]).await;
    folder.fails("a.js#chat", &["`content` is a Uint8Array"]).await;
    folder.returns("a.js#kept", r#"{"a":["1970-01-01T00:00:00.000Z","http://a/",{"n":1},{},1,null,"s"]}"#).await;
}

#[tokio::test]
async fn a_locale_or_option_that_would_be_ignored_is_an_error() {
    // The build cannot see this name, so the script has no `Intl`.
    let body = "new Date(0)['toLocale'.concat('String')]('en-US', { timeZone: 'Asia/Tokyo' })";
    node(body).fails("a.js", &["`toLocaleString`", "Asia/Tokyo", "Intl", "a.js:2:"]).await;
    let body = "const format = (value, kind, ...rest) => value[`toLocale${kind}String`](...rest);
        const calls = [
          () => format(new Date(0), 'Date', 'de'), () => format(new Date(0), 'Time', [], { hour12: false }),
          () => format(1234.5, '', 'en-US'), () => format(1234n, '', 'de'), () => format([1], '', 'de'),
          () => format(new Uint8Array(1), '', 'de'), () => 'a2'.localeCompare('a10', undefined, { numeric: true }),
          () => 'i'.toLocaleUpperCase('tr'), () => 'I'.toLocaleLowerCase(['az-AZ']),
        ];
        const isRefused = (call) => { try { call() } catch (error) { return error.message.includes('cannot honour') } };
        const kept = ['i'.toLocaleUpperCase('en-US'), 'a'.localeCompare('b'), format(1n, '', undefined, {})];
        return { missed: calls.filter((call) => !isRefused(call)).map(String), kept };";
    node(body).returns("a.js", r#"{"missed":[],"kept":["I",-1,"1"]}"#).await;
}

#[tokio::test]
async fn a_script_has_only_the_features_that_it_names() {
    // Reversed, so that the build does not find them.
    let probe = "return { a: ['hctef', 'reffuB', 'ssecorp', 'maertSelbadaeR', 'ltnI']
        .map((name) => [...name].reverse().join('')).filter((name) => name in globalThis) }";
    for (mention, present) in [
        ("", "[]"),
        ("if (typeof fetch !== 'function') return;", r#"["fetch","ReadableStream"]"#),
        ("globalThis['process'].env;", r#"["process"]"#),
        ("await import('buffer');", r#"["Buffer"]"#),
        ("await import('node:buffer').catch(console.log);", r#"["Buffer"]"#),
    ] {
        node(&format!("{mention}\n{probe}")).returns("a.js", &format!(r#"{{"a":{present}}}"#)).await;
    }
}

#[tokio::test]
async fn an_installed_package_is_preferred_to_a_built_in_module() {
    let folder = Folder::new(&[
        (
            "a.js",
            "import a from 'events'; import b from 'node:events'; export default () => ({ a, b: typeof b.once });",
        ),
        ("node_modules/events/index.js", "module.exports = 'installed';"),
    ]);
    folder.returns("a.js", r#"{"a":"installed","b":"function"}"#).await;
}

#[tokio::test]
async fn a_script_is_the_same_in_any_folder() {
    let body = "await import('node:fs'); await fetch(process.env.URL)";
    let (first, second) = (node(body).build("a.js").await.unwrap(), node(body).build("a.js").await.unwrap());
    assert_eq!(first.digest(), second.digest());
}

#[tokio::test]
async fn an_error_far_into_a_bundle_has_its_own_line() {
    let filler: String = (0..450).map(|n| format!("export const n{n} = {n};\n")).collect();
    let script = format!("export * from './b.js';\n{filler}export const a = () => {{\n  null.x }};");
    let folder = Folder::new(&[("a.js", &script), ("b.js", &filler.replace("const n", "const m"))]);
    folder.fails("a.js", &["a.js:453:"]).await;
}

#[tokio::test]
async fn a_package_that_reads_the_clock_as_it_loads_is_loaded_once() {
    let folder = Folder::new(&[
        ("a.js", "import 'esm'; import 'cjs'; export const a = () => ({ a: Math.loads });"),
        ("node_modules/esm/index.js", "export const at = Date.now(); Math.loads = (Math.loads ?? 0) + 1;"),
        ("node_modules/cjs/index.js", "exports.at = Date.now();"),
    ]);
    folder.returns("a.js", r#"{"a":1}"#).await;
}

#[tokio::test]
async fn promises_and_timers_keep_their_order() {
    let body = "const seen = [];
        const cleared = setTimeout(() => seen.push('cleared'), 0);
        clearTimeout(cleared);
        queueMicrotask(() => seen.push('job'));
        seen.push('first');
        seen.push(await Promise.race([ctx.sleep(600000), new Promise((done) => setTimeout(done, 5, 'timer'))]));
        for await (const n of (async function* () { yield 1; })()) seen.push(n);
        seen.push((await Promise.allSettled(new Set([Promise.reject(0)])))[0].status);
        return { seen };";
    node(body).returns("a.js", r#"{"seen":["first","job","timer",1,"rejected"]}"#).await;
}

#[tokio::test]
async fn a_generator_that_is_left_early_finishes_its_finally_blocks() {
    let script = "const k = [], v = 0;
        async function* inner() { try { yield 1; yield 2; } finally { await v; k.push('a'); await v; k.push('b'); } }
        async function* outer() { try { yield* inner(); k.push('never'); } finally { await v; k.push('c'); } }
        export default async function () { for await (const n of outer()) { k.push(n); break; } return { k }; }";
    Folder::new(&[("a.js", script)]).returns("a.js", r#"{"k":[1,"a","b","c"]}"#).await;
}

#[tokio::test]
async fn errors_show_prints_and_the_authors_own_files() {
    let folder = Folder::new(&[
        ("a.ts", "\u{feff}import { boom } from 'fuse';\r\ninterface X {}\r\nexport const a = (): X => boom();"),
        ("node_modules/fuse/index.js", "exports.boom = () => {\nconsole.log('lit', { n: 1 });\nthrow Error('bang') };"),
        ("top é.js", "console.log('loading');\nnull.x;"),
    ]);
    folder.fails("a.ts", &["Error: bang", "lit { n: 1 }", "node_modules/fuse/index.js:3:", "(a.ts:3:"]).await;
    folder.fails("top é.js", &["top level", "loading", "top é.js:2:"]).await;
}

#[tokio::test]
async fn tasks_share_neither_variables_nor_randomness() {
    let folder = Folder::new(&[
        ("count.js", "let n = 0; export const a = () => ({ n: ++n });"),
        ("inner.js", "export const a = () => ({ a: Math.random(), b: crypto.randomUUID() });"),
        ("top.js", "const id = crypto.randomUUID(); export const a = () => ({ id });"),
    ]);
    for _ in 0..2 {
        folder.returns("count.js", r#"{"n":1}"#).await;
    }
    for script in ["inner.js", "top.js"] {
        assert_ne!(folder.run(script).await.unwrap(), folder.run(script).await.unwrap(), "{script}");
    }
}

#[tokio::test]
async fn a_top_level_that_asks_the_time_gets_the_tasks() {
    let folder = Folder::new(&[
        (
            "a.js",
            "import { now } from 'clock'; const at = now(); export const a = () => ({ a: Date.now() - at < 6e5 });",
        ),
        ("node_modules/clock/index.js", "exports.now = () => Date.now();"),
    ]);
    folder.returns("a.js", r#"{"a":true}"#).await;
}

#[tokio::test]
async fn a_top_level_that_grows_memory_is_kept_whole() {
    let script =
        "const squares = Array.from({ length: 1e6 }, (_, n) => n * n); export const a = () => ({ a: squares[999] });";
    Folder::new(&[("a.js", script)]).returns("a.js", r#"{"a":998001}"#).await;
}

#[tokio::test]
async fn functions_are_listed_and_reduce() {
    let script =
        "export const n = 1; export function a() {} export function push(all = [], one) { all.push(one); return all }";
    let folder = Folder::new(&[("a.js", script)]);
    let plugin = folder.load("a.js").await.unwrap();
    assert_eq!(plugin.functions().unwrap(), ["a", "push"]);
    let first = SANDBOX.reduce(&plugin, "push", None, &Json::of(&u64::MAX)).unwrap();
    let second = SANDBOX.reduce(&plugin, "push", Some(&first), &Json::null()).unwrap();
    assert_eq!(second.text(), "[18446744073709551615,null]");
    folder.fails("a.js", &["#name", "`a`, `push`"]).await;
}
