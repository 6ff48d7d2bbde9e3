//! Mends esbuild's rewrite of `async function*`.
//!
//! When a loop leaves such a generator early, esbuild's helper resumes it with `return` after every `await`. That ends
//! a `finally` block at its first `await`. Only a `yield*` should be resumed so, which the helper marks with `[1]`.

use std::sync::LazyLock;

use regex::Regex;

/// The names differ where a script uses the same ones.
static RESUME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"=== "return" \? (k[0-9]*) : "next", (v[0-9]*)\[1\] \? \{ done:"#).expect("the pattern is valid")
});

pub fn mend(code: &str) -> String {
    RESUME.replace_all(code, r#"=== "return" && ${2}[1] ? $1 : "next", ${2}[1] ? { done:"#).into_owned()
}
