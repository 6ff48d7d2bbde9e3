//! What a tool's arguments ask for.

use indexmap::IndexMap;
use osier::Json;
use osier::graph::Graph;
use serde::de::DeserializeOwned;

use super::tools::{ANSWERS, RESUME, THREAD_ID, own_field};
use crate::error::{ApiError, Result};

/// Answers by the ids of their questions.
pub type Answers = IndexMap<String, Json>;

pub enum Intent {
    /// Run the graph on this input, in a new thread unless one is named.
    Start { thread: Option<String>, input: Json },
    /// Go on from where the thread stopped, with the answers that the calling model gives.
    Resume { thread: String, answers: Answers },
}

impl Intent {
    pub fn parse(graph: &Graph, arguments: &Json) -> Result<Self> {
        let mut arguments = arguments.entries().unwrap_or_default();
        let [thread_field, resume_field, answers_field] =
            [THREAD_ID, RESUME, ANSWERS].map(|name| own_field(graph, name));
        // Models fill the fields that they have no use for with blanks.
        let thread = take::<String>(&mut arguments, &thread_field, "text")?.filter(|name| !name.is_empty());
        let resumes = take(&mut arguments, &resume_field, "true or false")?.unwrap_or(false);
        let answers: Answers = take(&mut arguments, &answers_field, "an object")?.unwrap_or_default();
        if !resumes && answers.is_empty() {
            return Ok(Self::Start { thread, input: Json::of(&arguments) });
        }
        let given = if resumes { resume_field } else { answers_field };
        let thread = thread.ok_or_else(|| ApiError::invalid(format!("`{given}` needs a `{thread_field}`")))?;
        if let Some((key, _)) = arguments.iter().find(|(_, value)| !value.is_null()) {
            return Err(ApiError::invalid(format!("a call with `{given}` takes no input, so leave out `{key:.100}`")));
        }
        Ok(Self::Resume { thread, answers })
    }
}

fn take<T: DeserializeOwned>(arguments: &mut IndexMap<String, Json>, name: &str, expected: &str) -> Result<Option<T>> {
    let value = arguments.shift_remove(name).unwrap_or_else(Json::null);
    value.to().map_err(|_| ApiError::invalid(format!("`{name}` must be {expected}")))
}
