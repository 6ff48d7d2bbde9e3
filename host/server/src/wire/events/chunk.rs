//! The pieces of a reply from the `chat` capability, as LangChain's chunks.

use osier::graph::message::ToolCallPiece;
use osier::{Event, EventDetail, EventKind, Json};
use serde::Serialize;

use crate::wire::messages::{LangChainCall, message_out};

#[derive(Serialize)]
#[serde(tag = "type", rename = "AIMessageChunk")]
struct MessageChunk<'a> {
    id: &'a str,
    content: Json,
    name: Option<&'a str>,
    additional_kwargs: Json,
    response_metadata: Json,
    usage_metadata: Option<Json>,
    tool_call_chunks: Vec<ToolCallChunk<'a>>,
    tool_calls: Vec<LangChainCall>,
    invalid_tool_calls: [LangChainCall; 0],
    chunk_position: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "tool_call_chunk")]
struct ToolCallChunk<'a> {
    name: Option<&'a str>,
    args: &'a str,
    id: Option<&'a str>,
    index: usize,
}

/// The chunk for a token, a piece of a tool call, or the end of the reply `id`. The last has all that no other had.
pub fn chunk(id: &str, event: &Event) -> Json {
    let mut chunk = MessageChunk {
        id,
        content: if event.kind == EventKind::Token { event.data.clone() } else { Json::of("") },
        name: None,
        additional_kwargs: Json::empty_object(),
        response_metadata: Json::empty_object(),
        usage_metadata: None,
        tool_call_chunks: Vec::new(),
        tool_calls: Vec::new(),
        invalid_tool_calls: [],
        chunk_position: None,
    };
    match event.detail.as_deref() {
        Some(EventDetail::ToolCall(ToolCallPiece { index, id, name, arguments })) => {
            let piece = ToolCallChunk { name: name.as_deref(), args: arguments, id: id.as_deref(), index: *index };
            chunk.tool_call_chunks.push(piece);
            if let Some((id, name)) = id.as_ref().zip(name.as_ref()) {
                chunk.tool_calls.push(LangChainCall::new(
                    Some(Json::of(id)),
                    Some(Json::of(name)),
                    Json::empty_object(),
                ));
            }
        }
        Some(EventDetail::ReplyEnded(whole)) => {
            let whole = whole.as_ref().map(message_out);
            let field = |name| whole.as_ref()?.get(name);
            chunk.additional_kwargs = field("additional_kwargs").unwrap_or_else(Json::empty_object);
            chunk.response_metadata = field("response_metadata").unwrap_or_else(Json::empty_object);
            chunk.usage_metadata = field("usage_metadata");
            chunk.chunk_position = Some("last");
        }
        Some(EventDetail::Tool(_)) | None => {}
    }
    Json::of(&chunk)
}
