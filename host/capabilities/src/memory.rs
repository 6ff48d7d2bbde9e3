//! `memory.*`: values that threads share, by namespace and key.

use std::time::Duration;

use osier_graph::{Failure, FailureKind, Json, JsonType, MemoryGrant, MemoryItem, MemoryQuery, MemoryWrite};
use osier_sandbox::ReadError;
use osier_sandbox::capability::{
    CallContext, CallInfo, CallOutcome, CallReply, Capability, Effect, GrantCheck, Retention, TaskContext,
    request_digest,
};
use serde::{Deserialize, Serialize};

use crate::parse::{bad_request, parse_request};

/// The longest namespace or key.
const NAME_BYTES: usize = 1024;
const DEFAULT_RESULTS: u32 = 100;
const MAX_RESULTS: u32 = 1000;

/// Each operation is registered as a capability of its own.
#[derive(Clone, Copy)]
pub enum Memory {
    Get,
    Put,
    Delete,
    Search,
}

pub enum MemoryAccess {
    Read { query: MemoryQuery, with_dates: bool },
    Write(MemoryWrite),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `namespace`")]
struct MemoryRequest {
    namespace: Json,
    key: Option<String>,
    #[serde(default, deserialize_with = "osier_graph::json::present")]
    value: Option<Json>,
    ttl: Option<f64>,
    prefix: Option<String>,
    filter: Option<Json>,
    limit: Option<u32>,
    offset: Option<u32>,
    #[serde(default)]
    dates: bool,
}

#[derive(Serialize)]
struct DatedItem<'a> {
    #[serde(flatten)]
    item: &'a MemoryItem,
    created_at: i64,
    updated_at: i64,
}

impl Memory {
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
        let read = |query| MemoryAccess::Read { query, with_dates: request.dates };
        let key = match request.key {
            Some(key) if key.len() <= NAME_BYTES => Ok(key),
            _ => Err(format!("it needs a `key` of up to {NAME_BYTES} bytes")),
        };
        Ok(match self {
            Self::Get => read(MemoryQuery {
                namespace,
                key: Some(key?),
                prefix: String::new(),
                filter: None,
                limit: 1,
                offset: 0,
            }),
            Self::Delete => MemoryAccess::Write(MemoryWrite { namespace, key: key?, value: None, ttl: None }),
            Self::Put => {
                let value = request.value.ok_or("it needs a `value`")?;
                let ttl = request.ttl.map(time_to_live).transpose()?;
                MemoryAccess::Write(MemoryWrite { namespace, key: key?, value: Some(value), ttl })
            }
            Self::Search => {
                if request.filter.as_ref().is_some_and(|filter| filter.kind() != JsonType::Object) {
                    return Err("`filter` is an object, whose entries a value must have too".into());
                }
                let limit = request.limit.unwrap_or(DEFAULT_RESULTS);
                if limit > MAX_RESULTS {
                    return Err(format!("`limit` is at most {MAX_RESULTS}; use `offset` for more"));
                }
                read(MemoryQuery {
                    namespace,
                    key: has_key.then_some(key).transpose()?,
                    prefix: request.prefix.unwrap_or_default(),
                    filter: request.filter,
                    limit,
                    offset: request.offset.unwrap_or(0),
                })
            }
        })
    }
}

impl Capability for Memory {
    type Request = MemoryAccess;
    type Permit = ();

    const GRANT: GrantCheck = GrantCheck::OwnKey("allow.memory");

    fn parse(&self, request: &Json, _: &TaskContext) -> Result<MemoryAccess, ReadError> {
        let request = parse_request(self.name(), request)?;
        Ok(self.access(request).map_err(|why| bad_request(self.name(), &why))?)
    }

    fn describe(&self, access: &MemoryAccess) -> CallInfo {
        let canonical = |value: &Option<Json>| value.as_ref().map(Json::canonical);
        match access {
            MemoryAccess::Read { query: MemoryQuery { namespace, key, prefix, filter, limit, offset }, with_dates } => {
                CallInfo {
                    digest: request_digest(
                        self.reply_form(key.is_some(), *with_dates),
                        (namespace, key, prefix, canonical(filter), limit, offset),
                    ),
                    effect: Effect::MemoryRead,
                    summary: format!("read memory {namespace}"),
                }
            }
            MemoryAccess::Write(MemoryWrite { namespace, key, value, ttl }) => CallInfo {
                digest: request_digest("memory write", (namespace, key, canonical(value), ttl)),
                effect: Effect::MemoryWrite,
                summary: format!("write memory {namespace}"),
            },
        }
    }

    fn authorize(&self, access: &MemoryAccess, task: &TaskContext) -> Result<(), Failure> {
        let (namespace, writes) = match access {
            MemoryAccess::Read { query, .. } => (&query.namespace, false),
            MemoryAccess::Write(write) => (&write.namespace, true),
        };
        authorize(&task.grants().memory, task.run_context(), namespace, writes)
    }

    async fn perform(&self, access: MemoryAccess, (): (), call: &CallContext) -> Result<CallOutcome, Failure> {
        let (query, with_dates) = match access {
            MemoryAccess::Read { query, with_dates } => (query, with_dates),
            MemoryAccess::Write(write) => return Ok(CallOutcome::WroteMemory(write)),
        };
        let mut items = call.read_memory(query).await?;
        let reply = match self {
            Self::Search if with_dates => {
                let dated =
                    items.iter().map(|item| DatedItem { item, created_at: item.created, updated_at: item.updated });
                Json::of(&Vec::from_iter(dated))
            }
            Self::Search => Json::of(&items),
            _ => items.pop().map_or_else(Json::null, |item| item.value),
        };
        Ok(CallOutcome::Replied(CallReply::new(reply, Retention::BeforeEffect)))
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
        .because(format_args!("{access} the namespace `{namespace}` is not granted: `allow.memory` has {granted}")))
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
            MemoryGrant { namespace: "users/{context.user.id}".into(), read_only: false },
            MemoryGrant { namespace: "faq".into(), read_only: true },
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
