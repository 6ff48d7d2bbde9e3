//! `memory.*`: values that threads share, by namespace and key.

use std::sync::Arc;
use std::time::Duration;

use osier_graph::{
    Failure, FailureKind, IndexedFields, Json, JsonType, MemoryFilter, MemoryGrant, MemoryIndex, MemoryItem,
    MemoryQuery, MemoryWrite, UserMemory,
};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Reservation, Retention, TaskContext,
    request_digest,
};
use serde::{Deserialize, Serialize};

use crate::embed::IndexEndpoint;
use crate::network::Network;
use crate::parse::{bad_request, parse_request};

/// The longest namespace or key.
const NAME_BYTES: usize = 1024;
const DEFAULT_RESULTS: u32 = 100;
const MAX_RESULTS: u32 = 1000;

/// Each operation is registered as a capability of its own.
pub struct Memory {
    pub operation: MemoryOperation,
    pub network: Arc<Network>,
}

#[derive(Clone, Copy)]
pub enum MemoryOperation {
    Get,
    Put,
    Delete,
    Search,
}

pub enum MemoryAccess {
    Read {
        query: MemoryQuery,
        /// What to search for by meaning.
        text: Option<String>,
        with_dates: bool,
    },
    Write {
        write: MemoryWrite,
        fields: IndexedFields,
    },
}

pub struct MemoryPermit {
    /// Set if the namespace is the own of the user whose run it is.
    own_memory: Option<UserMemory>,
    to_embed: Option<TextsToEmbed>,
}

/// What must be embedded before memory is read or written.
struct TextsToEmbed {
    endpoint: IndexEndpoint,
    texts: Vec<String>,
    _bytes: Reservation,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `namespace`")]
struct MemoryRequest {
    namespace: Json,
    key: Option<String>,
    #[serde(default, deserialize_with = "osier_graph::json::present")]
    value: Option<Json>,
    ttl: Option<f64>,
    index: Option<Json>,
    prefix: Option<String>,
    filter: Option<Json>,
    query: Option<String>,
    limit: Option<u32>,
    offset: Option<u32>,
    #[serde(default)]
    dates: bool,
}

#[derive(Serialize)]
struct SearchResult<'a> {
    namespace: &'a str,
    key: &'a str,
    value: &'a Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    updated_at: Option<i64>,
    /// Only in a search by meaning, where it is `null` for a value that has no vector.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<Json>,
}

impl MemoryOperation {
    pub const ALL: [Self; 4] = [Self::Get, Self::Put, Self::Delete, Self::Search];

    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "memory.get",
            Self::Put => "memory.put",
            Self::Delete => "memory.delete",
            Self::Search => "memory.search",
        }
    }

    /// Keeps reads apart in the journal whose queries are the same but whose replies have different forms.
    fn reply_form(self, has_key: bool, with_dates: bool) -> &'static str {
        match self {
            Self::Search if with_dates => "memory search with dates",
            Self::Search if has_key => "memory search by key",
            _ => "memory read",
        }
    }

    fn access(self, request: MemoryRequest) -> Result<MemoryAccess, String> {
        let namespace = match self {
            Self::Search if request.namespace.items().is_some_and(|segments| segments.is_empty()) => String::new(),
            _ => namespace(&request.namespace)?,
        };
        let has_key = request.key.is_some();
        let key = match request.key {
            Some(key) if key.len() <= NAME_BYTES => Ok(key),
            _ => Err(format!("it needs a `key` of up to {NAME_BYTES} bytes")),
        };
        Ok(match self {
            Self::Get => {
                let query = MemoryQuery { namespace, key: Some(key?), limit: 1, ..MemoryQuery::default() };
                MemoryAccess::Read { query, text: None, with_dates: false }
            }
            Self::Delete => {
                let write = MemoryWrite { namespace, key: key?, ..MemoryWrite::default() };
                MemoryAccess::Write { write, fields: IndexedFields::Default }
            }
            Self::Put => {
                let value = request.value.ok_or("it needs a `value`")?;
                let ttl = request.ttl.map(time_to_live).transpose()?;
                let write = MemoryWrite { namespace, key: key?, value: Some(value), ttl, embeddings: None };
                MemoryAccess::Write { write, fields: IndexedFields::parse(request.index.as_ref())? }
            }
            Self::Search => {
                let limit = request.limit.unwrap_or(DEFAULT_RESULTS);
                if limit > MAX_RESULTS {
                    return Err(format!("`limit` is at most {MAX_RESULTS}; use `offset` for more"));
                }
                let query = MemoryQuery {
                    namespace,
                    key: has_key.then_some(key).transpose()?,
                    prefix: request.prefix.unwrap_or_default(),
                    filter: request.filter,
                    similar_to: None,
                    limit,
                    offset: request.offset.unwrap_or(0),
                };
                let text = request.query.filter(|text| !text.is_empty());
                MemoryAccess::Read { query, text, with_dates: request.dates }
            }
        })
    }
}

impl MemoryAccess {
    /// What it embeds. This also checks the filter, which a replay does not use.
    fn texts(&self, index: Option<&MemoryIndex>) -> Result<Vec<String>, String> {
        match self {
            Self::Read { query, text, .. } => {
                query.filter.as_ref().map(MemoryFilter::parse).transpose()?;
                if text.is_some() && index.is_none() {
                    return Err(MemoryIndex::needed_by("query"));
                }
                Ok(Vec::from_iter(text.clone()))
            }
            Self::Write { write: MemoryWrite { value: Some(value), .. }, fields } => fields.texts(index, value),
            Self::Write { .. } => Ok(Vec::new()),
        }
    }
}

impl Capability for Memory {
    type Request = MemoryAccess;
    type Permit = MemoryPermit;

    const GRANT: GrantCheck = GrantCheck::OwnKey("allow.memory");
    const CONNECTS: bool = true;

    fn parse(&self, request: &Json, _: &TaskContext) -> Result<MemoryAccess, ReadError> {
        let name = self.operation.name();
        Ok(self.operation.access(parse_request(name, request)?).map_err(|why| bad_request(name, &why))?)
    }

    /// A request without `query` or `index` has the digest that it had before there were such fields.
    fn describe(&self, access: &MemoryAccess) -> CallInfo {
        let canonical = |value: &Option<Json>| value.as_ref().map(Json::canonical);
        match access {
            MemoryAccess::Read { query, text, with_dates } => {
                let MemoryQuery { namespace, key, prefix, filter, limit, offset, similar_to: _ } = query;
                let form = self.operation.reply_form(key.is_some(), *with_dates);
                let request = (namespace, key, prefix, canonical(filter), limit, offset);
                let digest = match text {
                    Some(text) => request_digest(form, (request, text)),
                    None => request_digest(form, request),
                };
                CallInfo { digest, effect: Effect::MemoryRead, summary: format!("read memory {namespace}") }
            }
            MemoryAccess::Write { write: MemoryWrite { namespace, key, value, ttl, embeddings: _ }, fields } => {
                let request = (namespace, key, canonical(value), ttl);
                let digest = match fields {
                    IndexedFields::Only(paths) => request_digest("memory write", (request, paths)),
                    IndexedFields::Default => request_digest("memory write", request),
                };
                CallInfo { digest, effect: Effect::MemoryWrite, summary: format!("write memory {namespace}") }
            }
        }
    }

    fn authorize(&self, access: &MemoryAccess, task: &TaskContext) -> Result<MemoryPermit, Failure> {
        let (namespace, writes) = match access {
            MemoryAccess::Read { query, .. } => (&query.namespace, false),
            MemoryAccess::Write { write, .. } => (&write.namespace, true),
        };
        let grants = task.grants();
        authorize(&grants.memory, task.run_context(), namespace, writes)?;
        let own_memory = match task.user() {
            Some(user) if !is_shared(&grants.memory, task.run_context(), namespace, writes)? => {
                Some(UserMemory::of(user))
            }
            _ => None,
        };

        let index = grants.memory_index.as_deref();
        let texts = access.texts(index).map_err(|why| bad_request(self.operation.name(), &why))?;
        let Some(index) = index.filter(|_| !texts.is_empty()) else {
            return Ok(MemoryPermit { own_memory, to_embed: None });
        };
        let endpoint = IndexEndpoint::new(index, &grants.host_variables)?;
        let mut bytes = task.reservation();
        bytes.add(texts.iter().map(String::len).sum())?;
        task.charge_model_call()?;
        Ok(MemoryPermit { own_memory, to_embed: Some(TextsToEmbed { endpoint, texts, _bytes: bytes }) })
    }

    async fn perform(
        &self,
        mut access: MemoryAccess,
        permit: MemoryPermit,
        call: &CallContext,
    ) -> Result<CallOutcome, Failure> {
        let MemoryPermit { own_memory, to_embed } = permit;
        if let Some(own_memory) = &own_memory {
            let (MemoryAccess::Read { query: MemoryQuery { namespace, .. }, .. }
            | MemoryAccess::Write { write: MemoryWrite { namespace, .. }, .. }) = &mut access;
            *namespace = own_memory.stored(namespace);
        }
        let (mut embeddings, mut usage) = (None, None);
        if let Some(TextsToEmbed { endpoint, texts, .. }) = &to_embed {
            call.flush().await?;
            let (embedded, used) = endpoint.embed(&self.network, Some(call.task()), texts).await?;
            (embeddings, usage) = (Some(embedded), used);
        }
        let (query, with_dates) = match access {
            MemoryAccess::Read { query, with_dates, .. } => (query, with_dates),
            MemoryAccess::Write { write, .. } => {
                return Ok(CallOutcome::WroteMemory(MemoryWrite { embeddings, ..write }, usage));
            }
        };
        let with_scores = embeddings.is_some();
        let mut items = call.read_memory(MemoryQuery { similar_to: embeddings, ..query }).await?;
        if let Some(own_memory) = &own_memory {
            for item in &mut items {
                item.namespace = own_memory.shown(&item.namespace).to_owned();
            }
        }
        let reply = match self.operation {
            MemoryOperation::Search => {
                Json::of(&Vec::from_iter(items.iter().map(|item| SearchResult::of(item, with_dates, with_scores))))
            }
            _ => items.pop().map_or_else(Json::null, |item| item.value),
        };
        Ok(CallOutcome::Replied(CallReply { usage, ..CallReply::new(reply, Retention::BeforeEffect) }))
    }
}

impl<'a> SearchResult<'a> {
    fn of(item: &'a MemoryItem, with_dates: bool, with_score: bool) -> Self {
        Self {
            namespace: &item.namespace,
            key: &item.key,
            value: &item.value,
            created_at: with_dates.then_some(item.created),
            updated_at: with_dates.then_some(item.updated),
            score: with_score.then(|| Json::of(&item.score)),
        }
    }
}

fn time_to_live(seconds: f64) -> Result<Duration, &'static str> {
    match Duration::try_from_secs_f64(seconds) {
        Ok(ttl) if !ttl.is_zero() => Ok(ttl),
        _ => Err("`ttl` is a number of seconds above 0"),
    }
}

fn namespace(given: &Json) -> Result<String, String> {
    if given.text().len() > NAME_BYTES {
        return Err(format!("a namespace has up to {NAME_BYTES} bytes"));
    }
    let segments = match given.string() {
        Some(text) => text.split('/').map(str::to_owned).collect(),
        None => given.to::<Vec<String>>().map_err(|_| "a namespace is a string, or a list of strings")?,
    };
    let is_bad = |segment: &String| ["", ".", ".."].contains(&segment.as_str()) || segment.contains(['/', '\0']);
    if segments.is_empty() || segments.iter().any(is_bad) {
        return Err(format!("each segment of a namespace is a name without `/`, unlike those of {given}"));
    }
    Ok(segments.join("/"))
}

fn authorize(grants: &[MemoryGrant], context: &Json, namespace: &str, writes: bool) -> Result<(), Failure> {
    if grants.iter().any(|grant| !(writes && grant.read_only) && covers(grant, context, namespace)) {
        return Ok(());
    }
    // Grants are shown as written, since the node may not be allowed to see the context.
    let describe =
        |grant: &MemoryGrant| format!("`{}`{}", grant.namespace, if grant.read_only { " (read only)" } else { "" });
    let granted: Vec<_> = grants.iter().map(describe).collect();
    let granted = if granted.is_empty() { "nothing".to_owned() } else { granted.join(", ") };
    let access = if writes { "writing" } else { "reading" };
    Err(FailureKind::Denied
        .because(format_args!("{access} the namespace `{namespace}` is not granted: `allow.memory` has {granted}"))
        .under("allow.memory"))
}

/// Whether a user's run reaches the operator's `namespace`. Only a shared grant can then let it write there.
fn is_shared(grants: &[MemoryGrant], context: &Json, namespace: &str, writes: bool) -> Result<bool, Failure> {
    let shared =
        Vec::from_iter(grants.iter().filter(|grant| grant.shared && covers(grant, context, namespace)).cloned());
    if shared.is_empty() || UserMemory::overlaps(namespace) {
        return Ok(false);
    }
    authorize(&shared, context, namespace, writes)?;
    Ok(true)
}

/// A value from the context is compared with one whole segment. So if it is missing, empty or holds a `/`,
/// it matches nothing.
fn covers(grant: &MemoryGrant, context: &Json, namespace: &str) -> bool {
    let mut segments = namespace.split('/').filter(|segment| !segment.is_empty());
    grant.namespace == MemoryGrant::ALL
        || grant.namespace.split_terminator('/').all(|granted| {
            let expected = match granted.strip_prefix("{context.").and_then(|rest| rest.strip_suffix('}')) {
                Some(path) => context_value(context, path),
                None => Some(granted.to_owned()),
            };
            segments.next().is_some_and(|segment| Some(segment) == expected.as_deref())
        })
}

fn context_value(context: &Json, path: &str) -> Option<String> {
    let mut value = context.clone();
    for name in path.split('.') {
        value = value.get(name)?;
    }
    if value.kind() == JsonType::Number { Some(value.to_string()) } else { value.string() }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn allows(context: Value, request: Value, writes: bool) -> bool {
        let grants = [
            MemoryGrant { namespace: "users/{context.user.id}".into(), read_only: false, shared: false },
            MemoryGrant { namespace: "faq".into(), read_only: true, shared: false },
        ];
        let context = json!({"user": {"id": context}}).into();
        namespace(&request.into()).is_ok_and(|namespace| authorize(&grants, &context, &namespace, writes).is_ok())
    }

    #[test]
    fn a_grant_covers_whole_segments_and_all_below() {
        assert!(allows(json!("ada"), json!("users/ada"), true));
        assert!(allows(json!(7), json!(["users", "7", "notes"]), true));
        assert!(allows(json!(null), json!("faq/billing"), false));
        assert!(!allows(json!(null), json!("faq/billing"), true));
        for namespace in ["users", "users/adam", "users/bob", "users/ada/../bob", "users//ada", "faqs", ""] {
            assert!(!allows(json!("ada"), json!(namespace), false), "{namespace}");
        }
    }

    #[test]
    fn a_context_value_cannot_widen_its_grant() {
        assert!(!allows(json!("ada/notes"), json!("users/ada/notes"), false));
        assert!(!allows(json!("ada/notes"), json!(["users", "ada/notes"]), false));
        assert!(!allows(json!(""), json!("users/ada"), false));
        assert!(!allows(json!(null), json!("users/null"), false));
        assert!(!allows(json!(null), json!("users/{context.user.id}"), false));
    }
}
