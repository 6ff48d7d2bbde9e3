//! A message's content, read from the forms that OpenAI, Anthropic, LangChain and the chat UIs use.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use osier_graph::log_targets::{FAILURE_MESSAGES, TROUBLE};
use osier_graph::{Json, JsonType};

use super::json::{Fields as _, JsonObject};

pub const PDF: &str = "application/pdf";
/// The image types that Anthropic's and OpenAI's own APIs take.
const COMMON_IMAGES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const BY_EXTENSION: [(&str, &str); 9] = [
    (".png", "image/png"),
    (".jpg", "image/jpeg"),
    (".jpeg", "image/jpeg"),
    (".gif", "image/gif"),
    (".webp", "image/webp"),
    (".pdf", PDF),
    (".mp3", "audio/mpeg"),
    (".wav", "audio/wav"),
    (".mp4", "video/mp4"),
];
/// LangChain keeps these in a reply's content. They are not text, and its calls are in `tool_calls` too.
const REPLY_BLOCKS: [&str; 6] =
    ["thinking", "redacted_thinking", "reasoning", "tool_use", "tool_call", "function_call"];

#[derive(Default)]
pub struct Content {
    /// None of them is empty text.
    pub parts: Vec<Part>,
    /// Whether it was given as a list of parts.
    pub is_list: bool,
}

pub struct Part {
    pub body: PartBody,
    /// Marks the end of a prefix that the endpoint should cache.
    pub cache_control: Option<Json>,
}

pub enum PartBody {
    Text(String),
    Media(Media),
    /// A part whose type the host does not know.
    Other(Json),
}

pub struct Media {
    pub source: MediaSource,
    /// It may be a guess, such as `image/*`, if the source is not the bytes themselves.
    pub mime_type: String,
    pub filename: Option<String>,
    pub detail: Option<Json>,
}

pub enum MediaSource {
    Base64(String),
    Url(String),
    /// A file that was uploaded to the provider.
    FileId(String),
}

impl Content {
    pub fn parse(content: Option<&Json>) -> Self {
        let Some(content) = content.filter(|content| !content.is_null()) else { return Self::default() };
        let is_part = |item: &Json| item.kind() == JsonType::String || item.string_at("type").is_some();
        match content.items() {
            Some(items) if items.iter().all(is_part) => {
                Self { parts: items.into_iter().filter_map(Part::parse).collect(), is_list: true }
            }
            _ => Self::of_text(content.string().unwrap_or_else(|| content.to_string())),
        }
    }

    /// A tool often returns a list that is plain data, such as `["a", "b"]` or `[{"type": "car"}]`.
    pub fn parse_result(content: Option<&Json>) -> Self {
        let is_known =
            |item: &Json| item.kind() == JsonType::Object && (text_of(item).is_some() || Media::parse(item).is_some());
        match content.zip(content.and_then(Json::items)) {
            Some((list, items)) if items.is_empty() || !items.iter().all(is_known) => Self::of_text(list.to_string()),
            _ => Self::parse(content),
        }
    }

    pub fn of_text(text: impl Into<String>) -> Self {
        let text = Some(text.into()).filter(|text| !text.is_empty());
        let parts = text.map(|text| Part { body: PartBody::Text(text), cache_control: None });
        Self { parts: parts.into_iter().collect(), is_list: false }
    }

    /// All of it as text, with a note in place of each image or file.
    pub fn text(&self) -> String {
        self.parts.iter().map(Part::text).collect::<Vec<_>>().join("\n")
    }

    pub fn is_blank(&self) -> bool {
        self.parts.iter().all(Part::is_blank)
    }

    pub fn has_media(&self) -> bool {
        self.parts.iter().any(Part::is_media)
    }

    /// The text alone, and the images and files, for an API whose tool results can hold only text.
    pub fn split_media(&self) -> (String, Vec<&Part>) {
        let (media, others): (Vec<_>, Vec<_>) = self.parts.iter().partition(|part| part.is_media());
        let mut texts: Vec<String> = others.into_iter().map(Part::text).collect();
        if !media.is_empty() {
            texts.push("The result's images and files follow.".to_owned());
        }
        (texts.join("\n"), media)
    }
}

impl Part {
    fn parse(part: Json) -> Option<Self> {
        let cache_control = part.field("cache_control");
        let body = if let Some(text) = text_of(&part) {
            PartBody::Text(Some(text).filter(|text| !text.is_empty())?)
        } else if REPLY_BLOCKS.contains(&part.type_name().as_str()) {
            return None;
        } else if let Some(media) = Media::parse(&part) {
            media.as_text().map_or(PartBody::Media(media), PartBody::Text)
        } else {
            PartBody::Other(part)
        };
        Some(Self { body, cache_control })
    }

    /// The part for an endpoint that takes it in no other form.
    pub fn text(&self) -> String {
        match &self.body {
            PartBody::Text(text) => text.clone(),
            PartBody::Other(part) => part.to_string(),
            PartBody::Media(Media { source, mime_type, filename, .. }) => {
                tracing::warn!(target: TROUBLE, "a model's API cannot take a file, so it is sent a note");
                tracing::warn!(
                    target: FAILURE_MESSAGES,
                    "a model's API cannot take a file of type {mime_type:?} there, so it is sent a note"
                );
                let name = match source {
                    MediaSource::Url(url) => url,
                    _ => filename.as_deref().unwrap_or("A file"),
                };
                format!("[{name} ({mime_type}) was attached here, but cannot be shown to you.]")
            }
        }
    }

    pub fn is_blank(&self) -> bool {
        matches!(&self.body, PartBody::Text(text) if text.trim().is_empty())
    }

    fn is_media(&self) -> bool {
        matches!(self.body, PartBody::Media(_))
    }
}

impl Media {
    fn parse(part: &Json) -> Option<Self> {
        let kind = part.type_name();
        let family = match kind.as_str() {
            "image" | "image_url" | "input_image" => "image/*",
            "audio" | "input_audio" => "audio/*",
            "video" => "video/*",
            "file" | "input_file" | "document" | "text-plain" => PDF,
            _ => return None,
        };
        // OpenAI nests the fields under the type's name, Anthropic under `source`, and LangChain has them at the top.
        let mut fields: JsonObject = part.entries()?;
        for holder in ["metadata", "extras", "source", &kind] {
            fields.extend(part.get(holder).and_then(|nested| nested.entries()).unwrap_or_default());
        }
        let first = |names: &[&str]| names.iter().find_map(|name| fields.string_at(name).filter(|it| !it.is_empty()));
        let mut mime_type = first(&["mime_type", "mimeType", "media_type", "mediaType"]);
        if family == "audio/*" {
            mime_type = mime_type.or_else(|| Some(format!("audio/{}", first(&["format"])?)));
        }
        let filename = first(&["filename", "name", "title"]);
        let mut source = match (first(&["base64", "data", "file_data"]), first(&["url", "image_url", "file_url"])) {
            (Some(data), _) => MediaSource::Base64(data),
            (None, Some(url)) => MediaSource::Url(url),
            (None, None) if first(&["source_type"]).as_deref() == Some("id") => MediaSource::FileId(first(&["id"])?),
            (None, None) => MediaSource::FileId(first(&["file_id", "fileId"])?),
        };
        if let MediaSource::Base64(text) | MediaSource::Url(text) = &source
            && let Some((declared, data)) = text.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"))
        {
            mime_type = declared.split(';').next().map(str::to_owned);
            source = MediaSource::Base64(data.to_owned());
        }
        let mime_type = match (mime_type, &source) {
            (Some(mime_type), _) => mime_type.to_lowercase().replace("image/jpg", "image/jpeg"),
            (None, MediaSource::Url(url)) => type_by_name(url).unwrap_or(family).to_owned(),
            (None, _) => filename.as_deref().and_then(type_by_name).unwrap_or(family).to_owned(),
        };
        Some(Self { source, mime_type, filename, detail: fields.field("detail") })
    }

    /// A text file's text, which every API takes.
    fn as_text(&self) -> Option<String> {
        let MediaSource::Base64(data) = &self.source else { return None };
        if !self.mime_type.starts_with("text/") && self.mime_type != "application/json" {
            return None;
        }
        let text = String::from_utf8(BASE64_STANDARD.decode(data).ok()?).ok()?;
        Some(format!("{}:\n{text}", self.filename.as_deref().unwrap_or("An attached file")))
    }

    pub fn is_common_image(&self) -> bool {
        let is_inline = matches!(self.source, MediaSource::Base64(_));
        COMMON_IMAGES.contains(&self.mime_type.as_str()) || (!is_inline && self.mime_type == "image/*")
    }

    /// Its own URL, or a `data:` URL.
    pub fn url(&self) -> Option<String> {
        match &self.source {
            MediaSource::Base64(data) => Some(format!("data:{};base64,{data}", self.mime_type)),
            MediaSource::Url(url) => Some(url.clone()),
            MediaSource::FileId(_) => None,
        }
    }

    /// OpenAI refuses a PDF that has no name.
    pub fn pdf_name(&self) -> &str {
        self.filename.as_deref().unwrap_or("document.pdf")
    }
}

fn text_of(part: &Json) -> Option<String> {
    if part.kind() == JsonType::String {
        return part.string();
    }
    match part.type_name().as_str() {
        "text" | "input_text" | "output_text" | "text-plain" | "file" => part.string_at("text"),
        "refusal" => part.string_at("refusal"),
        "document" => part.field("source").filter(|source| source.type_name() == "text").string_at("data"),
        _ => None,
    }
}

fn type_by_name(name: &str) -> Option<&'static str> {
    let path = name.split(['?', '#']).next()?.to_lowercase();
    BY_EXTENSION.into_iter().find(|(extension, _)| path.ends_with(extension)).map(|(_, mime_type)| mime_type)
}
