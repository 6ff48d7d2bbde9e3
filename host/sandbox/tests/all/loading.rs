use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use serde_json::json;

use crate::support::{Bench, done};

#[tokio::test]
async fn what_is_not_a_node_is_refused_by_name() {
    let bench = Bench::new();
    let cases = [
        ("(module)", "is a core WebAssembly module, and a component is needed"),
        ("(component)", "needs it to export `run: func(function: string)"),
        (r#"(component (import "osier:node/host@0.2.0" (instance)))"#, "built for osier:node@0.2.0"),
        (r#"(component (import "acme:db/query" (instance (export "get" (func)))))"#, "`acme:db/query`"),
        (r#"(component (core module $m) (export "run" (core module $m)))"#, "`run` of the wrong type"),
    ];
    let cases = cases.map(|(text, expected)| (wat::parse_str(text).unwrap(), expected));
    let damaged =
        [(b"hello".to_vec(), "is not WebAssembly"), (b"\0asm\x0d\0\x01\0\xff".to_vec(), "not a valid component")];
    for (bytes, expected) in cases.into_iter().chain(damaged) {
        let failure = bench.sandbox.load(&bench.save(&bytes)).await.unwrap_err();
        assert!(failure.kind.to_string() == "graph" && failure.message.contains(expected), "{failure}");
    }
}

#[tokio::test]
async fn compiled_code_is_private_reused_and_repaired() {
    let bench = Bench::new();
    let code = bench.code("", "");
    bench.sandbox.load(&code).await.unwrap();
    let folder = bench.folder.path().join("compiled");
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);

    let entry = folder.read_dir().unwrap().next().unwrap().unwrap().path();
    let mut damaged = fs::read(&entry).unwrap();
    damaged[4200] ^= 1;
    fs::write(&entry, &damaged).unwrap();
    bench.sandbox.load(&code).await.unwrap();
    assert_ne!(fs::read(&entry).unwrap(), damaged);

    fs::remove_file(&code.component.path).unwrap();
    let plugin = bench.sandbox.load(&code).await.unwrap();
    assert_eq!(done(bench.sandbox.run(&plugin, bench.task("", &json!(null))).await), json!({}));
}
