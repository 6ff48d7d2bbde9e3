//! Reads the arguments of a tool call that the model has not finished writing.

use osier::Json;
use osier::graph::JsonType;

/// The object that `text` is the start of, with as much of its last value as makes sense. It takes linear time.
pub fn close_object(text: &str) -> Option<Json> {
    if text.trim().is_empty() {
        return Some(Json::empty_object());
    }
    let mut closers = Vec::new();
    // Where the text can be cut so that it ends after a whole value, or just inside a bracket.
    let mut whole_end = 0;
    let mut is_in_string = false;
    // Where the string's last escapes begin, while they may be incomplete: a character can take two of them.
    let mut escapes_start = 0;
    let mut escapes_end = 0;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' if is_in_string => {
                let is_second_half = at == escapes_end && is_first_half(&text[escapes_start..at]);
                escapes_start = if is_second_half { escapes_start } else { at };
                escapes_end = at + if bytes.next().is_some_and(|(_, next)| next == b'u') { 6 } else { 2 };
            }
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'{' | b'[' => {
                closers.push(if byte == b'{' { '}' } else { ']' });
                whole_end = at + 1;
            }
            b'}' | b']' => {
                closers.pop();
                whole_end = at + 1;
            }
            b',' => whole_end = at,
            _ => {}
        }
    }
    if closers.is_empty() {
        return object(text);
    }
    let closers = String::from_iter(closers.iter().rev());
    let is_in_escape = escapes_end > text.len() || (escapes_end == text.len() && is_first_half(&text[escapes_start..]));
    let kept = if is_in_escape { &text[..escapes_start] } else { text };
    let quote = if is_in_string { "\"" } else { "" };
    object(&format!("{kept}{quote}{closers}")).or_else(|| object(&format!("{}{closers}", &text[..whole_end])))
}

fn is_first_half(escape: &str) -> bool {
    let unit = escape.strip_prefix("\\u").and_then(|digits| u16::from_str_radix(digits, 16).ok());
    unit.is_some_and(|unit| (0xD800..0xDC00).contains(&unit))
}

fn object(text: &str) -> Option<Json> {
    Json::parse(text).ok().filter(|value| value.kind() == JsonType::Object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_start_of_an_object_is_an_object() {
        let text =
            r#"{"a": [1.5e3, {"b": null}, true], "c": "é,}\"\\\ud83d\ude00\n", "d": 123456789012345678901234567890}"#;
        for (end, _) in text.char_indices() {
            let closed = close_object(&text[..end]).unwrap_or_else(|| panic!("{}", &text[..end]));
            assert_eq!(closed.get("c").is_some(), text[..end].contains(r#""c": ""#), "{}", &text[..end]);
        }
        assert_eq!(close_object(text), Json::parse(text).ok());
        assert_eq!(close_object(r#"{"a": 1, "b": "Os"#).unwrap().text(), r#"{"a":1,"b":"Os"}"#);
        for wrong in ["[1", "no", "{}}", "{} {", r#"{"a" 1, "b"#] {
            assert_eq!(close_object(wrong), None, "{wrong}");
        }
    }
}
