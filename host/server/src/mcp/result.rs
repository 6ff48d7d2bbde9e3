//! A thread's state as a tool's result.

use indexmap::IndexMap;
use osier::graph::Graph;
use osier::graph::message::{Message, MessageRole};
use osier::{Failure, FailureKind, Json, ThreadState};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use serde_json::{Value, json};

use super::ModelAnswers;
use super::numbers::is_rounded;
use super::question::{Question, QuestionKind};
use super::tools::{ANSWERS, QUESTIONS, RESUME, THREAD_ID, own_field};
use crate::error::{ApiError, Result};

/// An output key of this name that holds MCP's content blocks is sent as such.
const CONTENT_KEY: &str = "content";

pub fn error(text: impl Into<String>) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

/// `thread` is given if the run has left anything in it.
pub fn failed(graph: &Graph, thread: Option<&str>, failure: &Failure) -> CallToolResult {
    match thread {
        Some(thread) if failure.kind != FailureKind::Input => error(format!(
            "{failure}\nTo retry what is unfinished, call again with {}.",
            resume_arguments(graph, thread)
        )),
        _ => error(failure.to_string()),
    }
}

/// The graph's output. A reply or content comes first in the text for models, and the other fields follow as JSON.
pub fn output(state: &ThreadState) -> Result<CallToolResult> {
    with_output(state, Vec::new(), None)
}

/// The output so far, with the questions and how they get answered. `note` says why they are still open.
pub fn paused(
    state: &ThreadState,
    questions: &[Question],
    model_answers: ModelAnswers,
    note: Option<&str>,
) -> Result<CallToolResult> {
    let graph = state.state.graph();
    let mut lines = Vec::from_iter(note.map(str::to_owned));
    lines.push(format!("The run is not finished: it has paused for the `{}` below.", own_field(graph, QUESTIONS)));
    let (for_model, for_person): (Vec<_>, Vec<_>) = questions.iter().partition(|it| it.is_for_model(model_answers));
    if !for_model.is_empty() {
        let answers = JsonObject::from_iter(for_model.iter().map(|it| (it.id.clone(), sample_answer(it))));
        let arguments = json!({own_field(graph, THREAD_ID): state.thread, own_field(graph, ANSWERS): answers});
        lines.push(format!("To answer, call again with arguments of this form: {arguments}."));
    }
    if !for_person.is_empty() {
        let ids = Vec::from_iter(for_person.iter().map(|question| &*question.id)).join(", ");
        lines.push(format!(
            "Only a person can answer {ids}. Tell the user, who can answer in Osier's inspector or with \
             `osier resume` on the thread {}. After that, or to ask the user again, call again with {}.",
            state.thread,
            resume_arguments(graph, &state.thread),
        ));
    }
    with_output(state, vec![ContentBlock::text(lines.join("\n"))], Some(questions))
}

pub fn resume_arguments(graph: &Graph, thread: &str) -> Value {
    json!({own_field(graph, THREAD_ID): thread, own_field(graph, RESUME): true})
}

fn sample_answer(question: &Question) -> Value {
    match &question.kind {
        QuestionKind::Approval { actions } => {
            json!({"decisions": vec![json!({"type": "approve or reject"}); actions.len()]})
        }
        QuestionKind::Breakpoint { .. } => true.into(),
        QuestionKind::Question { .. } => "any JSON".into(),
    }
}

fn with_output(
    state: &ThreadState,
    mut content: Vec<ContentBlock>,
    questions: Option<&[Question]>,
) -> Result<CallToolResult> {
    let graph = state.state.graph();
    let mut fields = IndexMap::new();
    let mut structured = JsonObject::new();
    let keys = Vec::from_iter(graph.key_names(&graph.output));
    let is_chat = keys.iter().filter(|key| graph.holds_messages(key)).count() == 1;
    for key in keys {
        if graph.holds_messages(key) {
            let Some(reply) = state.state.tail(key, 1).and_then(|last| reply_text(last.first()?)) else { continue };
            if is_chat {
                content.push(ContentBlock::text(&reply));
                structured.insert(key.to_string(), reply.into());
            } else {
                fields.insert(key.to_string(), Json::of(&reply));
            }
            continue;
        }
        let Some(value) = state.state.get(key) else { continue };
        // A key that was never written may have a starting value that its schema, and so the client, would refuse.
        if graph.keys[key].schema.as_ref().is_some_and(|schema| schema.check(&value).is_err()) {
            continue;
        }
        if &**key == CONTENT_KEY
            && let Ok(blocks) = value.to::<Vec<ContentBlock>>()
            && !blocks.is_empty()
        {
            content.extend(blocks);
            continue;
        }
        fields.insert(key.to_string(), value);
    }
    fields.insert(own_field(graph, THREAD_ID), Json::of(&state.thread));
    if let Some(questions) = questions {
        fields.insert(own_field(graph, QUESTIONS), Json::of(questions));
    }
    for (key, exact) in &fields {
        let value = as_value(key, exact)?;
        if is_rounded(exact, &value) {
            let note = format!("The structured content rounds an integer in `{key}`. The JSON below is exact.");
            content.push(ContentBlock::text(note));
        }
        structured.insert(key.clone(), value);
    }
    content.push(ContentBlock::text(Json::of(&fields).text()));
    let mut result = CallToolResult::success(content);
    result.structured_content = Some(structured.into());
    Ok(result)
}

fn as_value(key: &str, value: &Json) -> Result<Value> {
    value.to().map_err(|error| ApiError::invalid(format!("`{key}` cannot be sent over MCP: {error}")))
}

/// The text of an assistant's message, unless it has none.
fn reply_text(message: &Json) -> Option<String> {
    let message = Message::parse(message).filter(|message| message.role() == Some(MessageRole::Assistant))?;
    let parts = message.sendable_content()?.listed();
    let text: String = parts.iter().filter_map(|part| part.string().or_else(|| part.get("text")?.string())).collect();
    (!text.is_empty()).then_some(text)
}
