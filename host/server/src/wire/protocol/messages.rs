//! LangChain's messages and their chunks, as the protocol's starts, content blocks and finishes.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use osier::Json;
use osier::graph::JsonType;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ProtocolEvent, text_at};
use crate::wire::merged;

/// A call's arguments are sent from their start each time, which is the form that every client reads. Past this size
/// they are sent only when they have grown by an eighth, so that the bytes sent stay linear in their length.
const SHORT_ARGUMENTS: usize = 256;

#[derive(Default)]
pub struct MessageEvents {
    open: IndexMap<String, OpenMessage>,
    /// The namespace and `node` of each open message.
    routes: HashSet<(Vec<String>, String)>,
    finished: HashSet<String>,
}

struct OpenMessage {
    route: Route,
    task: String,
    /// How many blocks have started.
    blocks: usize,
    prose: Option<OpenProse>,
    calls: Vec<OpenCall>,
    /// Where each call is in `calls`, by the index that its chunks have.
    call_places: HashMap<u64, usize>,
    usage: Value,
    response_metadata: Json,
}

/// What clients tell the events of concurrent messages apart by.
struct Route {
    id: String,
    namespace: Vec<String>,
    node: String,
}

struct OpenProse {
    index: usize,
    kind: Prose,
    text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Prose {
    Text,
    Reasoning,
}

struct OpenCall {
    index: usize,
    call: CallChunk,
    sent_bytes: usize,
}

/// The fields that are read of a message or a chunk.
#[derive(Deserialize)]
struct Piece {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    content: Option<Json>,
    additional_kwargs: Option<Json>,
    response_metadata: Option<Json>,
    usage_metadata: Option<Value>,
    tool_call_chunks: Option<Vec<CallChunk>>,
    tool_calls: Option<Vec<Json>>,
    invalid_tool_calls: Option<Vec<Json>>,
    tool_call_id: Option<String>,
    chunk_position: Option<String>,
}

#[derive(Deserialize)]
struct Origin {
    #[serde(default)]
    langgraph_node: String,
    #[serde(default)]
    langgraph_checkpoint_ns: String,
}

#[derive(Deserialize)]
struct CallChunk {
    index: Option<u64>,
    id: Option<String>,
    name: Option<String>,
    args: Option<String>,
}

#[derive(Serialize)]
struct RoutedEvent<'a> {
    #[serde(flatten)]
    event: MessageEvent<'a>,
    /// The Python SDK routes by this, and the JavaScript SDK by `run_id`.
    id: &'a str,
    run_id: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum MessageEvent<'a> {
    MessageStart {
        role: &'a str,
        metadata: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        tool_call_id: Option<&'a str>,
    },
    ContentBlockStart {
        index: usize,
        content: Json,
    },
    ContentBlockDelta {
        index: usize,
        delta: Value,
    },
    ContentBlockFinish {
        index: usize,
        content: Json,
    },
    MessageFinish {
        #[serde(skip_serializing_if = "Value::is_null")]
        usage: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        metadata: Json,
    },
    Error {
        message: &'a str,
    },
}

impl MessageEvents {
    /// `data` is a message or a chunk, and its metadata. People's messages are left to `values`, since clients rebuild
    /// only the text of one that is streamed.
    pub fn add(&mut self, namespace: &[String], data: &Json, output: &mut Vec<ProtocolEvent>) {
        let Ok((piece, origin)) = data.to::<(Piece, Origin)>() else { return };
        let Some(id) = piece.id.clone().filter(|id| !self.finished.contains(id)) else { return };
        let is_chunk = piece.kind == "AIMessageChunk" || piece.tool_call_chunks.is_some();
        if !is_chunk && !matches!(piece.kind.as_str(), "ai" | "tool") {
            return;
        }
        if !self.open.contains_key(&id) {
            self.start(&id, namespace, &piece, &origin, output);
        }
        let is_last = !is_chunk || piece.chunk_position.as_deref() == Some("last");
        self.open[&id].add(piece, is_chunk, output);
        if is_last {
            self.end(&id, None, output);
        }
    }

    /// Not every library marks its last chunk.
    pub fn end_task(&mut self, task: &str, error: Option<&str>, output: &mut Vec<ProtocolEvent>) {
        let own = self.open.iter().filter(|(_, message)| message.task == task);
        for id in Vec::from_iter(own.map(|(id, _)| id.clone())) {
            self.end(&id, error, output);
        }
    }

    pub fn end_all(&mut self, error: Option<&str>, output: &mut Vec<ProtocolEvent>) {
        for message in std::mem::take(self).open.into_values() {
            message.end(error, output);
        }
    }

    fn start(
        &mut self,
        id: &str,
        namespace: &[String],
        piece: &Piece,
        origin: &Origin,
        output: &mut Vec<ProtocolEvent>,
    ) {
        let mut namespace = namespace.to_vec();
        let tool_call_id = piece.tool_call_id.as_deref().filter(|_| piece.kind == "tool");
        // A tool's result is kept out of the graph's own messages, which clients take for a model's replies.
        namespace.extend(tool_call_id.map(|call| format!("tools:{call}")));
        // Older JavaScript SDKs route by the node alone, and would mix the messages of a fan-out's tasks.
        let mut node = origin.langgraph_node.clone();
        if !self.routes.insert((namespace.clone(), node.clone())) {
            node = format!("{node}:{id}");
        }
        let route = Route { id: id.to_owned(), namespace, node };
        let role = if piece.kind == "tool" { "tool" } else { "ai" };
        let metadata = json!({"langgraph_node": origin.langgraph_node});
        output.push(route.event(MessageEvent::MessageStart { role, metadata, tool_call_id }));
        let message = OpenMessage {
            route,
            task: origin.langgraph_checkpoint_ns.rsplit(':').next().unwrap_or_default().to_owned(),
            blocks: 0,
            prose: None,
            calls: Vec::new(),
            call_places: HashMap::new(),
            usage: Value::Null,
            response_metadata: Json::empty_object(),
        };
        self.open.insert(id.to_owned(), message);
    }

    fn end(&mut self, id: &str, error: Option<&str>, output: &mut Vec<ProtocolEvent>) {
        let Some(message) = self.open.swap_remove(id) else { return };
        self.routes.remove(&(message.route.namespace.clone(), message.route.node.clone()));
        self.finished.insert(id.to_owned());
        message.end(error, output);
    }
}

impl OpenMessage {
    fn add(&mut self, piece: Piece, is_chunk: bool, output: &mut Vec<ProtocolEvent>) {
        if let Some(reasoning) = piece.additional_kwargs.and_then(|extra| text_at(&extra, "reasoning_content")) {
            self.add_prose(Prose::Reasoning, &reasoning, output);
        }
        for part in piece.content.iter().flat_map(Json::listed) {
            match prose_of(&part) {
                Some((kind, text)) => self.add_prose(kind, &text, output),
                // A provider's own form of a call is also among the message's calls.
                None if is_chunk || is_call(&part) || part.kind() != JsonType::Object => {}
                None => self.add_whole_block(part, output),
            }
        }
        if is_chunk {
            for chunk in piece.tool_call_chunks.into_iter().flatten() {
                self.add_call_chunk(chunk, output);
            }
        } else {
            for (calls, kind) in [(piece.tool_calls, "tool_call"), (piece.invalid_tool_calls, "invalid_tool_call")] {
                for call in calls.into_iter().flatten() {
                    self.add_whole_block(merged(&call, &json!({"type": kind}).into()), output);
                }
            }
        }
        add_counts(&mut self.usage, piece.usage_metadata.unwrap_or_default());
        if let Some(metadata) = piece.response_metadata.filter(|metadata| metadata.text() != "{}") {
            self.response_metadata = merged(&self.response_metadata, &metadata);
        }
    }

    fn add_prose(&mut self, kind: Prose, text: &str, output: &mut Vec<ProtocolEvent>) {
        if text.is_empty() {
            return;
        }
        let mut prose = match self.prose.take_if(|prose| prose.kind == kind) {
            Some(prose) => prose,
            None => OpenProse { index: self.start_block(kind.block(""), output), kind, text: String::new() },
        };
        prose.text.push_str(text);
        let delta = json!({"type": format!("{}-delta", kind.name()), kind.name(): text});
        output.push(self.route.event(MessageEvent::ContentBlockDelta { index: prose.index, delta }));
        self.prose = Some(prose);
    }

    fn add_call_chunk(&mut self, chunk: CallChunk, output: &mut Vec<ProtocolEvent>) {
        let place = match chunk.index.and_then(|index| self.call_places.get(&index)) {
            Some(place) => *place,
            None => {
                let call = CallChunk { index: None, id: chunk.id.clone(), name: chunk.name.clone(), args: None };
                let index = self.start_block(call.block().into(), output);
                self.call_places.extend(chunk.index.map(|index| (index, self.calls.len())));
                self.calls.push(OpenCall { index, call, sent_bytes: 0 });
                self.calls.len() - 1
            }
        };
        let OpenCall { index, call, sent_bytes } = &mut self.calls[place];
        call.id = call.id.take().or(chunk.id);
        call.name = call.name.take().or(chunk.name);
        let arguments = call.args.get_or_insert_default();
        arguments.push_str(&chunk.args.unwrap_or_default());
        let (length, unsent) = (arguments.len(), arguments.len() - *sent_bytes);
        if unsent > 0 && (length <= SHORT_ARGUMENTS || unsent >= *sent_bytes / 8) {
            *sent_bytes = length;
            let delta = json!({"type": "block-delta", "fields": call.block()});
            output.push(self.route.event(MessageEvent::ContentBlockDelta { index: *index, delta }));
        }
    }

    fn add_whole_block(&mut self, content: Json, output: &mut Vec<ProtocolEvent>) {
        let index = self.start_block(content.clone(), output);
        output.push(self.route.event(MessageEvent::ContentBlockFinish { index, content }));
    }

    fn start_block(&mut self, content: Json, output: &mut Vec<ProtocolEvent>) -> usize {
        self.finish_prose(output);
        let index = self.blocks;
        self.blocks += 1;
        output.push(self.route.event(MessageEvent::ContentBlockStart { index, content }));
        index
    }

    fn finish_prose(&mut self, output: &mut Vec<ProtocolEvent>) {
        if let Some(OpenProse { index, kind, text }) = self.prose.take() {
            output.push(self.route.event(MessageEvent::ContentBlockFinish { index, content: kind.block(&text) }));
        }
    }

    fn end(mut self, error: Option<&str>, output: &mut Vec<ProtocolEvent>) {
        if let Some(message) = error {
            return output.push(self.route.event(MessageEvent::Error { message }));
        }
        self.finish_prose(output);
        for OpenCall { index, call, .. } in &self.calls {
            output.push(self.route.event(MessageEvent::ContentBlockFinish { index: *index, content: call.finished() }));
        }
        let metadata = self.response_metadata;
        let reason = text_at(&metadata, "finish_reason");
        output.push(self.route.event(MessageEvent::MessageFinish { usage: self.usage, reason, metadata }));
    }
}

impl Route {
    fn event(&self, event: MessageEvent<'_>) -> ProtocolEvent {
        let data = Json::of(&RoutedEvent { event, id: &self.id, run_id: &self.id });
        ProtocolEvent { node: Some(self.node.clone()), ..ProtocolEvent::new("messages", &self.namespace, data) }
    }
}

impl Prose {
    /// The type of its block, and the field that has its text.
    fn name(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Reasoning => "reasoning",
        }
    }

    fn block(self, text: &str) -> Json {
        json!({"type": self.name(), self.name(): text}).into()
    }
}

impl CallChunk {
    fn block(&self) -> Value {
        json!({"type": "tool_call_chunk", "id": self.id, "name": self.name, "args": self.args.as_deref().unwrap_or("")})
    }

    fn finished(&self) -> Json {
        let text = self.args.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or("{}");
        let Some(arguments) = Json::parse(text).ok().filter(|parsed| parsed.kind() == JsonType::Object) else {
            let error = "the arguments are not a JSON object";
            return json!({"type": "invalid_tool_call", "id": self.id, "name": self.name, "args": text, "error": error})
                .into();
        };
        let call = json!({"type": "tool_call", "id": self.id, "name": self.name}).into();
        merged(&call, &Json::of(&IndexMap::from([("args", arguments)])))
    }
}

fn prose_of(part: &Json) -> Option<(Prose, String)> {
    if let Some(text) = part.string() {
        return Some((Prose::Text, text));
    }
    let kind = text_at(part, "type")?;
    let prose = match kind.as_str() {
        "text" => Prose::Text,
        "reasoning" | "thinking" => Prose::Reasoning,
        _ => return None,
    };
    Some((prose, text_at(part, &kind)?))
}

fn is_call(part: &Json) -> bool {
    matches!(text_at(part, "type").as_deref(), Some("tool_call" | "tool_use" | "function_call"))
}

/// The usage of a message is the sum of its chunks'.
fn add_counts(total: &mut Value, counts: Value) {
    match (total, counts) {
        (_, Value::Null) => {}
        (Value::Object(total), Value::Object(counts)) => {
            for (name, count) in counts {
                add_counts(total.entry(name).or_insert(Value::Null), count);
            }
        }
        (total, count) => match (total.as_u64(), count.as_u64()) {
            (Some(earlier), Some(count)) => *total = earlier.saturating_add(count).into(),
            _ => *total = count,
        },
    }
}
