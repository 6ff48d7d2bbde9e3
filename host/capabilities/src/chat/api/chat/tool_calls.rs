//! Assembles tool calls from their fragments, which servers number and identify in many ways.

use osier_graph::{Failure, Json};
use serde::Deserialize;

use crate::chat::call_stream::CallSoFar;
use crate::chat::json::JsonObject;
use crate::chat::reply::{Completion, check_call_count};

#[derive(Deserialize)]
pub struct ToolCallDelta {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
    /// Where Gemini puts its thought signature.
    extra_content: Option<Json>,
}

#[derive(Default, Deserialize)]
struct FunctionDelta {
    name: Option<String>,
    arguments: Option<Json>,
}

#[derive(Default)]
pub struct PartialCalls(Vec<PartialCall>);

#[derive(Default)]
struct PartialCall {
    index: Option<i64>,
    id: String,
    name: String,
    arguments: String,
    extra_content: Option<Json>,
    nesting: Nesting,
}

/// Follows JSON text as it arrives, to tell when its outermost brackets have closed.
#[derive(Default)]
struct Nesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    is_closed: bool,
}

impl PartialCalls {
    /// `is_whole` says that the delta is an entire call, as in a reply that is not streamed.
    pub fn add(&mut self, delta: ToolCallDelta, is_whole: bool, completion: &mut Completion) -> Result<(), Failure> {
        let FunctionDelta { name, arguments } = delta.function.unwrap_or_default();
        let fragment = PartialCall {
            index: delta.index,
            id: delta.id.unwrap_or_default(),
            name: name.unwrap_or_default(),
            arguments: arguments.map(|it| it.string().unwrap_or_else(|| it.to_string())).unwrap_or_default(),
            extra_content: delta.extra_content,
            nesting: Nesting::default(),
        };
        let extra_bytes = fragment.extra_content.as_ref().map_or(0, |extra| extra.text().len());
        completion.count(fragment.id.len() + fragment.name.len() + fragment.arguments.len() + extra_bytes);
        let call = match self.continued_by(&fragment).filter(|_| !is_whole) {
            Some(known) => &mut self.0[known],
            None => {
                check_call_count(self.0.len())?;
                self.0.push_mut(PartialCall { index: fragment.index, ..PartialCall::default() })
            }
        };
        call.extend(fragment);
        Ok(())
    }

    /// The call that `fragment` is part of, unless it begins one.
    fn continued_by(&self, fragment: &PartialCall) -> Option<usize> {
        let at_index = |call: &PartialCall| fragment.index.is_none() || call.index == fragment.index;
        let same_id = self.0.iter().rposition(|call| at_index(call) && !call.id.is_empty() && call.id == fragment.id);
        let place = same_id.or_else(|| self.0.iter().rposition(at_index))?;
        let call = &self.0[place];
        let is_named = !fragment.name.is_empty();
        let begins_another = if same_id.is_none() && !fragment.id.is_empty() && !call.id.is_empty() {
            // Some servers give every call the same index, and others give every fragment a new id.
            is_named || call.nesting.is_closed
        } else if same_id.is_some() && fragment.name == call.name && fragment.arguments == call.arguments {
            // Some repeat the whole call at its end.
            false
        } else {
            // Some give every call the same index and the same id, or none.
            is_named && call.nesting.is_closed && (fragment.name != call.name || !fragment.arguments.trim().is_empty())
        };
        (!begins_another).then_some(place)
    }

    /// A call is shown once its arguments have begun, since until then its name may grow and `{}` may be replaced.
    pub fn so_far(&self, index: usize) -> Option<CallSoFar<'_>> {
        let PartialCall { id, name, arguments, nesting, .. } = self.0.get(index)?;
        let is_complete = nesting.is_closed && index + 1 < self.0.len();
        let has_begun = nesting.depth > 0 || (nesting.is_closed && arguments != "{}");
        (is_complete || has_begun).then_some(CallSoFar { id, name, arguments, is_complete })
    }

    pub fn finish(&mut self, completion: &mut Completion) -> Result<(), Failure> {
        self.0.sort_by_key(|call| call.index);
        for call in self.0.drain(..) {
            let fields: JsonObject =
                call.extra_content.map(|it| ("extra_content".to_owned(), it)).into_iter().collect();
            completion.add_call(call.id, call.name, call.arguments, fields)?;
        }
        Ok(())
    }
}

impl PartialCall {
    fn extend(&mut self, fragment: Self) {
        if self.id.is_empty() {
            self.id = fragment.id;
        }
        // Some servers repeat the whole name in every chunk.
        if fragment.name != self.name {
            self.name += &fragment.name;
        }
        if fragment.extra_content.is_some() {
            self.extra_content = fragment.extra_content;
        }
        if fragment.arguments.is_empty() || (self.nesting.is_closed && fragment.arguments == self.arguments) {
            return;
        }
        // Some begin with `{}`, and then send the real arguments.
        if self.arguments == "{}" && !fragment.arguments.trim().is_empty() {
            self.arguments.clear();
        }
        self.nesting.advance(&fragment.arguments);
        self.arguments += &fragment.arguments;
    }
}

impl Nesting {
    fn advance(&mut self, text: &str) {
        for byte in text.bytes() {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' if self.is_in_string => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => {
                    self.depth += 1;
                    self.is_closed = false;
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.is_closed = self.depth == 0;
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::secrets::Secrets;

    /// Each fragment is an index, an id, a name and arguments. Each call is a name and arguments.
    #[track_caller]
    fn check(fragments: &[(Option<i64>, &str, &str, &str)], expected: &[(&str, &str)]) {
        let (mut calls, mut completion) = (PartialCalls::default(), Completion::default());
        for (index, id, name, arguments) in fragments {
            let delta = json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
            calls.add(Json::from(delta).to().unwrap(), false, &mut completion).unwrap();
        }
        calls.finish(&mut completion).unwrap();
        let calls: Vec<Value> = completion.message("", &Secrets::default())["tool_calls"].to().unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let found = calls.iter().map(|call| (text(&call["function"]["name"]), text(&call["function"]["arguments"])));
        assert_eq!(Json::of(&found.collect::<Vec<_>>()), Json::of(expected));
        let ids: std::collections::HashSet<_> = calls.iter().map(|call| text(&call["id"])).collect();
        assert!(ids.len() == calls.len() && !ids.contains(""));
    }

    #[test]
    fn calls_are_told_apart_however_they_are_numbered() {
        let (one, two) = (r#"{"n":"}"}"#, r#"{"n":2}"#);
        let both = [("f", one), ("f", two)];
        check(&[(Some(0), "a", "f", one), (Some(0), "b", "f", two)], &both);
        check(&[(Some(0), "", "f", one), (Some(0), "", "f", two)], &both);
        check(&[(None, "a", "f", one), (None, "a", "f", two)], &both);
        check(&[(Some(2), "a", "f", two), (Some(1), "a", "f", one)], &both);
        check(&[(None, "a", "f", r#"{"n":"}"#), (None, "b", "f", two), (None, "a", "", r#""}"#)], &both);
    }

    #[test]
    fn fragments_of_one_call_stay_one_call() {
        let whole = [("f", r#"{"n":2}"#)];
        check(&[(Some(0), "a", "f", r#"{"n""#), (Some(0), "b", "", ":2}")], &whole);
        check(&[(Some(0), "a", "f", r#"{"n""#), (None, "", "f", ":2}"), (Some(0), "a", "f", "")], &whole);
        check(&[(Some(0), "a", "f", r#"{"n":2}"#), (Some(0), "a", "f", r#"{"n":2}"#)], &whole);
        check(&[(Some(0), "a", "f", "{}"), (Some(0), "", "", r#"{"n""#), (Some(0), "", "", ":2}")], &whole);
    }
}
