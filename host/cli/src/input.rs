//! JSON arguments: literal, `@file`, or `-` for standard input.

use std::fs::File;
use std::io::{self, Read};

use osier::graph::json::MAX_JSON_BYTES;
use osier::{Failure, FailureKind, Json};

pub fn json(flag: &str, argument: &str) -> Result<Json, Failure> {
    let (text, source) = match (argument, argument.strip_prefix('@')) {
        ("-", _) => (read(io::stdin()), format!("--{flag} (standard input)")),
        (_, Some(path)) => (File::open(path).and_then(read), format!("--{flag} ({path})")),
        _ => (Ok(argument.to_owned()), format!("--{flag}")),
    };
    let text = text.map_err(|error| FailureKind::Input.because(format!("{source} cannot be read: {error}")))?;
    let text = text.trim_start_matches('\u{feff}');
    Json::parse(text).map_err(|error| {
        let is_bare = text.trim_start().starts_with(char::is_alphabetic);
        let advice = if is_bare { ". Text goes in double quotes, as in '\"yes\"', and a file after @" } else { "" };
        FailureKind::Input.because(format!("{source} {error}{advice}"))
    })
}

pub fn optional(flag: &str, argument: Option<String>) -> Result<Option<Json>, Failure> {
    argument.map(|argument| json(flag, &argument)).transpose()
}

fn read(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MAX_JSON_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_JSON_BYTES {
        return Err(io::Error::other("it is past the size limit of 16 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}
