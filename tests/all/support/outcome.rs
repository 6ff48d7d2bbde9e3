//! What a command printed, and the assertions that tests make of it.

use std::collections::HashMap;
use std::fmt;

use serde_json::value::RawValue;

use super::{Value, assert_mentions, text};

pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        assert!(!self.stderr.contains("panicked at host"), "{self}");
        self
    }

    /// Looks in both stdout and stderr.
    #[track_caller]
    pub fn mentions(&self, words: &[&str]) -> &Self {
        assert_mentions(&self.to_string(), words);
        self
    }

    /// Each JSON value printed: one, or with `--stream` the events and then the result.
    #[track_caller]
    pub fn values(&self) -> Vec<Value> {
        let values = serde_json::Deserializer::from_str(&self.stdout).into_iter().collect::<Result<_, _>>();
        values.unwrap_or_else(|error| panic!("stdout is not JSON: {error}\n{self}"))
    }

    /// The last value printed.
    #[track_caller]
    pub fn json(&self) -> Value {
        self.values().pop().unwrap_or_else(|| panic!("nothing was printed\n{self}"))
    }

    /// The streamed events of one kind, as a list.
    #[track_caller]
    pub fn events(&self, kind: &str) -> Value {
        self.values().into_iter().filter(|event| event["event"] == kind).collect()
    }

    /// The text of a nested field, for JSON that a `Value` would round.
    #[track_caller]
    pub fn exact(&self, fields: &[&str]) -> &str {
        fields.iter().fold(&self.stdout, |json: &str, field| {
            let object: HashMap<String, &RawValue> = serde_json::from_str(json).unwrap();
            object.get(*field).unwrap_or_else(|| panic!("no field {field}\n{self}")).get()
        })
    }

    /// Asserts success, and returns what was printed.
    #[track_caller]
    pub fn ok(&self) -> Value {
        self.exits(0).json()
    }

    /// Asserts that the run finished, and returns its state.
    #[track_caller]
    pub fn done(&self) -> Value {
        self.result(0, "done")["state"].take()
    }

    /// Asserts that the run paused, and returns its interrupts.
    #[track_caller]
    pub fn paused(&self) -> Value {
        self.result(0, "paused")["interrupts"].take()
    }

    /// Asserts that the run failed with an error of `kind` whose message has `words`, and returns the error.
    #[track_caller]
    pub fn failed(&self, kind: &str, words: &[&str]) -> Value {
        self.error(1, kind, words)
    }

    /// As [`Self::failed`], for an invalid graph, input or call.
    #[track_caller]
    pub fn refused(&self, kind: &str, words: &[&str]) -> Value {
        self.error(2, kind, words)
    }

    #[track_caller]
    fn error(&self, code: i32, kind: &str, words: &[&str]) -> Value {
        let error = self.result(code, "failed")["error"].take();
        assert_eq!(error["kind"], kind, "{self}");
        assert_mentions(text(&error["message"]), words);
        error
    }

    #[track_caller]
    fn result(&self, code: i32, status: &str) -> Value {
        let result = self.exits(code).json();
        assert_eq!(result["status"], status, "{self}");
        assert_eq!(result["error"].is_null(), code == 0, "{self}");
        result
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr)
    }
}
