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
        ("fetch('/')", &["ctx.http"]),
        ("await import('node:fs')", &["node:fs", "no Node.js built-in"]),
        ("let let", &["a.js:2:"]),
    ] {
        node(body).fails("a.js", words).await;
    }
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
