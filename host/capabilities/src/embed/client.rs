//! Asking a model's endpoint for embeddings.

use osier_graph::{Failure, Json, ModelApi, Usage};
use osier_sandbox::capability::TaskContext;
use osier_sandbox::limits::{BODY_BYTES, check_size};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use crate::chat::Endpoint;
use crate::model_span::ModelSpan;
use crate::network::{BodyError, BodyLimit, Network, ResponseBody};

/// The most texts in one request. Text Embeddings Inference takes no more by default, and Gemini takes 100.
const BATCH_TEXTS: usize = 32;
const MAX_DIMS: usize = 16_384;
const REPLY_LIMIT: BodyLimit = BodyLimit { name: "body size", bytes: BODY_BYTES };

pub struct EmbeddingClient<'a> {
    pub network: &'a Network,
    pub endpoint: &'a Endpoint,
    /// What is held is charged to this task.
    pub task: Option<&'a TaskContext>,
}

#[derive(Default)]
pub struct Embedded {
    /// One for each text, all of one length.
    pub vectors: Vec<Vec<f32>>,
    pub usage: Option<Usage>,
}

/// OpenAI's reply has `data`, and Gemini's `embeddings`.
#[derive(Deserialize)]
struct Reply {
    #[serde(alias = "embeddings")]
    data: Vec<ReplyItem>,
    usage: Option<ReplyUsage>,
}

#[derive(Deserialize)]
struct ReplyItem {
    #[serde(alias = "values")]
    embedding: Vec<f32>,
    index: Option<usize>,
}

#[derive(Deserialize)]
struct ReplyUsage {
    prompt_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

impl EmbeddingClient<'_> {
    pub async fn embed(&self, texts: &[String], dimensions: Option<usize>) -> Result<Embedded, Failure> {
        let mut embedded = Embedded::default();
        let mut kept = self.task.map(TaskContext::reservation);
        for batch in texts.chunks(BATCH_TEXTS) {
            let (url, body) = self.request(batch, dimensions)?;
            let span = ModelSpan::begin("embeddings", self.endpoint, self.task);
            let Reply { data, usage } = self.post(url, body).await.inspect_err(|_| span.failed(None))?;
            let vectors = in_order(data, batch.len()).map_err(|why| self.endpoint.failure(&why))?;
            let dims = dimensions.or(embedded.vectors.first().or(vectors.first()).map(Vec::len)).unwrap_or_default();
            check_vectors(&vectors, dims).map_err(|why| self.endpoint.failure(&why))?;
            if let Some(kept) = &mut kept {
                kept.add(vectors.len() * dims * size_of::<f32>())?;
            }
            embedded.vectors.extend(vectors);
            if let Some(input_tokens) = usage.and_then(|usage| usage.prompt_tokens.or(usage.total_tokens)) {
                let usage = Usage { input_tokens, ..Usage::default() };
                span.used(usage);
                *embedded.usage.get_or_insert_default() += usage;
            }
        }
        Ok(embedded)
    }

    fn request(&self, texts: &[String], dimensions: Option<usize>) -> Result<(Url, Vec<u8>), Failure> {
        let endpoint = self.endpoint;
        let with_options = |mut body: serde_json::Value, field: &str| {
            for (name, value) in &endpoint.options {
                if body.get(name).is_none() {
                    body[name] = json!(value);
                }
            }
            if let Some(dimensions) = dimensions {
                body[field] = dimensions.into();
            }
            body
        };
        let (path, body) = match endpoint.api {
            ModelApi::Chat | ModelApi::Responses => {
                let body = json!({"model": endpoint.model, "input": texts});
                ("embeddings".to_owned(), with_options(body, "dimensions"))
            }
            ModelApi::Gemini => {
                let model = format!("models/{}", endpoint.model.trim_start_matches("models/"));
                let requests = texts.iter().map(|text| json!({"model": model, "content": {"parts": [{"text": text}]}}));
                let requests = Vec::from_iter(requests.map(|body| with_options(body, "outputDimensionality")));
                (format!("{model}:batchEmbedContents"), json!({ "requests": requests }))
            }
            ModelApi::Anthropic => {
                return Err(endpoint.failure("cannot embed: Anthropic's API has no embeddings, so name another model"));
            }
        };
        let body = body.to_string().into_bytes();
        check_size("body size", body.len(), BODY_BYTES)?;
        Ok((endpoint.url_of(&path), body))
    }

    async fn post(&self, url: Url, body: Vec<u8>) -> Result<Reply, Failure> {
        let response = self.endpoint.post(self.network, self.task, url, body.into()).await?;
        let mut held = self.task.map(TaskContext::reservation);
        let mut bytes = Vec::new();
        let read = async {
            let mut body = ResponseBody::open(response, REPLY_LIMIT, None, self.task).await?;
            while let Some(piece) = body.next_piece().await? {
                if let Some(held) = &mut held {
                    held.add(piece.len())?;
                }
                bytes.extend_from_slice(&piece);
            }
            Ok::<_, BodyError>(())
        };
        match read.await {
            Ok(()) => {}
            Err(BodyError::Limit(failure)) => return Err(failure),
            Err(error) => return Err(self.endpoint.failure(&format!("broke off its reply: {error}"))),
        }
        serde_json::from_slice(&bytes).map_err(|_| {
            // Rewriting the JSON undoes any escapes that would hide a secret from the scrubber.
            let text = String::from_utf8_lossy(&bytes);
            let text = Json::parse(&text).map_or_else(|_| text.to_string(), |reply| reply.canonical());
            self.endpoint.failure(&format!("gave a reply that is not a list of embeddings: {text}"))
        })
    }
}

/// Puts the vectors in the order of their texts.
fn in_order(mut items: Vec<ReplyItem>, count: usize) -> Result<Vec<Vec<f32>>, String> {
    if items.len() != count {
        return Err(format!("gave {} embeddings for {count} texts", items.len()));
    }
    // An endpoint that writes protobuf as JSON leaves out an `index` of 0, and `None` sorts first.
    items.sort_by_key(|item| item.index);
    let is_numbered = items.iter().any(|item| item.index.unwrap_or(0) > 0);
    if is_numbered && items.iter().enumerate().any(|(place, item)| item.index.unwrap_or(0) != place) {
        return Err("gave embeddings whose `index` does not match the texts".to_owned());
    }
    Ok(items.into_iter().map(|item| item.embedding).collect())
}

fn check_vectors(vectors: &[Vec<f32>], dims: usize) -> Result<(), String> {
    for vector in vectors {
        if !(1..=MAX_DIMS).contains(&vector.len()) {
            return Err(format!("gave an embedding of {} numbers; it must have 1 to {MAX_DIMS}", vector.len()));
        }
        if vector.len() != dims {
            return Err(format!("gave an embedding of {} numbers where {dims} were expected", vector.len()));
        }
        if !vector.iter().all(|number| number.is_finite()) {
            return Err("gave an embedding with a number that is out of range".to_owned());
        }
    }
    Ok(())
}
