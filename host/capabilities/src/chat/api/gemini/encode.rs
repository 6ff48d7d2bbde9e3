//! The body of a request.

use osier_graph::Json;

use crate::chat::api::{Query, ToolChoice, append, function_of, parameters_of};
use crate::chat::content::{Media, MediaSource, Part, PartBody};
use crate::chat::conversation::{AssistantTurn, Piece, Turn, is_identifier, split_instructions};
use crate::chat::json::{EditObject as _, Fields as _, JsonObject, object};
use crate::chat::structured::ReplyFormat;

/// What Google says to send as the signature of a call that Gemini did not make.
pub const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";
const CONFIG: &str = "generationConfig";
const CONFIG_NAMES: [(&str, &str); 6] = [
    ("temperature", "temperature"),
    ("top_p", "topP"),
    ("top_k", "topK"),
    ("seed", "seed"),
    ("presence_penalty", "presencePenalty"),
    ("frequency_penalty", "frequencyPenalty"),
];

pub fn encode(query: &Query<'_>) -> JsonObject {
    let (instructions, turns) = split_instructions(query.turns(is_identifier), false);
    let mut instructions: Vec<String> = instructions.iter().map(|content| content.text()).collect();
    let mut contents = Vec::new();
    // A user's words are kept apart from results, which must be alone in their turn.
    let mut finished = Vec::new();
    for turn in &turns {
        match turn {
            Turn::Prompt(prompt) => {
                let parts = prompt.content.parts.iter().filter(|given| !given.is_blank());
                append(&mut contents, "user", parts.map(part).collect());
            }
            Turn::Assistant(turn) => {
                let EncodedTurn { reply, results, media } = assistant_turn(turn);
                append(&mut contents, "model", reply);
                if !results.is_empty() {
                    finished.append(&mut contents);
                    finished.push(("user", results));
                    append(&mut contents, "user", media);
                }
            }
        }
    }
    let contents = finished.iter().chain(&contents).map(|(role, parts)| object!("role": role, "parts": parts));

    let mut body = query.portable_fields();
    body.set("contents", &contents.collect::<Vec<_>>());
    set_generation_config(&mut body, query);
    set_tools(&mut body, query);
    // Models before Gemini 3 refuse a JSON reply together with tools.
    if !query.tools.is_empty() {
        instructions.extend(query.format.instruction());
    } else if !matches!(query.format, ReplyFormat::Text) {
        body.set_default_in(CONFIG, "responseMimeType", "application/json");
        if let ReplyFormat::Schema(schema) = query.format {
            body.set_default_in(CONFIG, "responseJsonSchema", schema);
        }
    }
    if !instructions.is_empty() {
        let parts: Vec<_> = instructions.iter().map(|text| object!("text": text)).collect();
        body.set("systemInstruction", &object!("parts": parts));
    }
    body
}

fn set_generation_config(body: &mut JsonObject, query: &Query<'_>) {
    let mut config = body.shift_remove(CONFIG).and_then(|config| config.entries()).unwrap_or_default();
    for (portable, own) in CONFIG_NAMES {
        if let Some(value) = body.shift_remove(portable) {
            config.set(own, &value);
        }
    }
    if let Some(stop) = body.shift_remove("stop") {
        config.set("stopSequences", &stop.listed());
    }
    if let Some(cap) = query.cap() {
        config.set("maxOutputTokens", &cap);
    }
    match body.shift_remove("reasoning_effort").and_then(|effort| effort.string()).as_deref() {
        Some("none") => config.set_default_in("thinkingConfig", "thinkingBudget", &0),
        Some(effort) => {
            config.set_default_in("thinkingConfig", "thinkingLevel", &effort.to_uppercase());
            config.set_default_in("thinkingConfig", "includeThoughts", &true);
        }
        None => {}
    }
    if !config.is_empty() {
        body.set(CONFIG, &config);
    }
}

fn set_tools(body: &mut JsonObject, query: &Query<'_>) {
    let mut tools = Vec::new();
    let mut declarations = Vec::new();
    for tool in query.tools {
        match function_of(tool) {
            Some(function) => {
                let mut declaration = function.pick(&["name", "description"]);
                declaration.set("parametersJsonSchema", &parameters_of(&function));
                declarations.push(declaration);
            }
            None => tools.push(tool.clone()),
        }
    }
    if !declarations.is_empty() {
        tools.insert(0, Json::of(&object!("functionDeclarations": declarations)));
    }
    if !tools.is_empty() {
        body.set("tools", &tools);
    }
    // Calls are always allowed in parallel. Asking otherwise is left for the endpoint to refuse.
    if body.is_true("parallel_tool_calls") {
        body.shift_remove("parallel_tool_calls");
    }
    let config = match query.tool_choice() {
        Some(ToolChoice::Auto) => object!("mode": "AUTO"),
        Some(ToolChoice::None) => object!("mode": "NONE"),
        Some(ToolChoice::Required) => object!("mode": "ANY"),
        Some(ToolChoice::Function(name)) => object!("mode": "ANY", "allowedFunctionNames": [name]),
        Some(ToolChoice::Native(choice)) => return body.set_default_in("toolConfig", "functionCallingConfig", &choice),
        None => return,
    };
    body.set_default_in("toolConfig", "functionCallingConfig", &config);
}

/// The parts that an assistant's turn becomes.
#[derive(Default)]
struct EncodedTurn {
    reply: Vec<JsonObject>,
    results: Vec<JsonObject>,
    /// The images and files in the results.
    media: Vec<JsonObject>,
}

fn assistant_turn(turn: &AssistantTurn) -> EncodedTurn {
    let mut encoded = EncodedTurn::default();
    for piece in turn.pieces() {
        match piece {
            Piece::Text(text, fields) => encoded.reply.push(object!("text": text).into_iter().chain(fields).collect()),
            Piece::Reasoning(part) | Piece::Native(part) => encoded.reply.extend(part.entries()),
            Piece::Call(call, mut fields) => {
                let (text, media) = call.result.content.split_media();
                let response = if call.result.is_error { object!("error": text) } else { object!("output": text) };
                let mut function_call = object!("name": call.name, "args": call.arguments);
                let mut function_response = object!("name": call.name, "response": response);
                // Only a model that gives ids takes them.
                if fields.shift_remove("id").is_some() {
                    function_call.set("id", &call.id);
                    function_response.set("id", &call.id);
                }
                if encoded.results.is_empty() {
                    fields.entry("thoughtSignature".to_owned()).or_insert_with(|| Json::of(FOREIGN_SIGNATURE));
                }
                fields.set("functionCall", &function_call);
                encoded.reply.push(fields);
                encoded.results.push(object!("functionResponse": function_response));
                encoded.media.extend(media.into_iter().map(part));
            }
        }
    }
    encoded
}

fn part(part: &Part) -> JsonObject {
    let PartBody::Media(Media { source, mime_type, .. }) = &part.body else { return object!("text": part.text()) };
    let is_known = !mime_type.ends_with('*');
    let is_supported =
        ["image/", "audio/", "video/", "text/", "application/pdf"].iter().any(|it| mime_type.starts_with(it));
    match source {
        MediaSource::Base64(data) if is_known && is_supported => {
            object!("inlineData": object!("mimeType": mime_type, "data": data))
        }
        MediaSource::Url(uri) | MediaSource::FileId(uri) if is_supported => {
            let mut file = object!("fileUri": uri);
            if is_known {
                file.set("mimeType", mime_type);
            }
            object!("fileData": file)
        }
        _ => object!("text": part.text()),
    }
}
