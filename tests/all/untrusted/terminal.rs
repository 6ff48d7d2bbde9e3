//! A component's text never drives the terminal.

use super::{component, prebuilt, stranger};
use crate::support::{Outcome, Project, json};

/// Sets the title, clears the screen in two ways, goes back over the line and reverses it.
const HOSTILE: &str = "\u{1b}]0;marker\u{7}\u{1b}[2J\u{9b}2J\r\u{8}\u{7f}\u{202e}.";

/// Asserts that the text was shown at least this many `times`, and only ever spelled out.
#[track_caller]
fn assert_inert(outcome: &Outcome, times: usize) {
    let printed = outcome.to_string();
    let is_live = |character: char| character == '\u{202e}' || (character.is_control() && character != '\n');
    assert!(printed.matches("marker").count() >= times && !printed.contains(is_live), "{printed:?}");
}

fn for_people(project: &Project, verb: &str, args: &[&str]) -> Outcome {
    project.osier(&[&[verb, ".", "--thread", "t"], args].concat())
}

/// A thread in which the node has logged, printed, emitted and asked.
fn asking() -> Project {
    let project = stranger("shout", "allow.roles = ['user']");
    let input = json!({ "text": HOSTILE }).to_string();
    assert_inert(for_people(&project, "run", &["--stream", "--input", &input]).exits(0), 6);
    project
}

#[test]
fn in_logs_events_questions_state_history_and_explain() {
    let project = asking();
    assert_inert(for_people(&project, "state", &[]).mentions(&["asks"]), 3);
    assert_inert(for_people(&project, "resume", &["--stream", "--answer", r#""write""#]).exits(0), 5);
    assert_inert(&for_people(&project, "state", &[]), 5);
    assert_inert(&for_people(&project, "history", &[]), 2);
    for key in ["text", "found", "messages"] {
        assert_inert(for_people(&project, "explain", &[key]).exits(0), 1);
    }
    assert_eq!(project.state()["text"], HOSTILE);

    let state = json!({ "delta": { "text": HOSTILE } }).to_string();
    assert_inert(stranger("relay", "").osier(&["call", ".", "a", "--state", &state]).exits(0), 1);
}

#[test]
fn in_errors() {
    for answer in [r#""raise""#, r#""panic""#, r#""stray""#] {
        let project = asking();
        assert_inert(for_people(&project, "resume", &["--answer", answer]).exits(1), 2);
        assert_inert(for_people(&project, "state", &[]).mentions(&["node `a`"]), 2);
    }
}

#[test]
fn in_the_compilers_errors() {
    let name: String = HOSTILE.bytes().map(|byte| format!("\\{byte:02x}")).collect();
    let wasm = component(&format!(r#"(func (export "{name}") (export "{name}"))"#), "");
    assert_inert(prebuilt(&wasm, "").osier(&["check", "."]).exits(2), 1);
}
