//! What a program printed, and how it ended.

use serde::{Deserialize, Serialize};

use super::CodeSettings;
use crate::state::Reducer;
use crate::tool::MESSAGES;
use crate::{Failure, Graph, Json, Node};

/// A program's result has these keys and no others, whatever its instance returned.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProgramResult {
    pub output: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ProgramResult {
    /// `ending` is what the instance returned, or why it did not.
    pub fn new(settings: &CodeSettings, output: &str, ending: Result<&Json, &Failure>) -> Self {
        let (value, error) = match ending.map(Json::to::<Self>) {
            Ok(Ok(Self { value, error, .. })) => (value.filter(|_| error.is_none()), error),
            Ok(Err(_)) => (None, Some("The program broke the code that runs it.".to_owned())),
            Err(failure) => {
                // The rest is the end of the output.
                let reason = failure.message.split("\nits log ends:").next().unwrap_or_default();
                (None, Some(format!("The program was stopped: {reason}")))
            }
        };
        let clip = |text: &str| clip_middle(text, settings.max_output);
        Self { output: clip(output), value, error: error.as_deref().map(clip) }
    }

    /// Reads back a node's result.
    pub fn of(result: &Json) -> Self {
        result.to().unwrap_or_default()
    }

    pub fn text_for_model(&self, settings: &CodeSettings) -> String {
        let value = self.value.as_ref().map(|value| value.string().unwrap_or_else(|| value.to_string()));
        let value = value.map(|value| format!("Result: {}", clip_middle(&value, settings.max_output)));
        let output = Some(self.output.trim_end_matches('\n')).filter(|output| !output.is_empty());
        let parts = Vec::from_iter([output, value.as_deref(), self.error.as_deref()].into_iter().flatten());
        if parts.is_empty() { "The program printed nothing, and has no result.".to_owned() } else { parts.join("\n") }
    }

    /// The value's entries for the keys in the node's `writes`, and the whole result for its `to`, as one item if
    /// that is a list.
    pub fn delta(&self, graph: &Graph, node: &Node, settings: &CodeSettings) -> Json {
        let mut entries = self.value.as_ref().and_then(Json::entries).unwrap_or_default();
        entries.retain(|key, _| key != MESSAGES && graph.has_key(&node.writes, key));
        if let Some(to) = &settings.to {
            let is_list = graph.keys.get(to).is_some_and(|key| matches!(key.reducer, Reducer::Append | Reducer::Union));
            entries.insert(to.to_string(), if is_list { Json::of(&[self]) } else { Json::of(self) });
        }
        Json::of(&entries)
    }
}

/// Keeps the start and the end, which is where a program's summary or an error's message is.
fn clip_middle(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(most / 2), text.ceil_char_boundary(text.len() - most / 2));
    format!("{}\n[{} bytes are left out]\n{}", &text[..head], tail - head, &text[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_whole_characters_and_counts_the_rest() {
        let text = "aé漢😀".repeat(8);
        for most in 0..text.len() {
            let clipped = clip_middle(&text, most);
            let [head, note, tail] = Vec::from_iter(clipped.split('\n'))[..] else { panic!("{clipped}") };
            assert!(text.starts_with(head) && text.ends_with(tail) && head.len() + tail.len() <= most);
            assert_eq!(note, format!("[{} bytes are left out]", text.len() - head.len() - tail.len()));
        }
        assert_eq!(clip_middle(&text, text.len()), text);
    }
}
