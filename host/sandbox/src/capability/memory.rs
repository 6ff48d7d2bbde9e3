//! `memory.*`: values that threads share, by namespace and key.

use std::sync::Arc;
use std::time::Duration;

use osier_graph::{Digest, Failure, FailureKind, Json, JsonType, MemoryGrant, MemoryQuery, MemoryWrite};
use serde::Deserialize;

use super::{bad_request, content, read};
use crate::calls::{Call, Nature, Performed};
use crate::journal::{CallId, Keep, Reply};
use crate::session::Session;

const NAME_BYTES: usize = 1024;
const DEFAULT_RESULTS: u32 = 100;
const MOST_RESULTS: u32 = 1000;

pub enum Access {
    Read(MemoryQuery),
    Write(MemoryWrite),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `namespace`")]
struct Given {
    namespace: Json,
    key: Option<String>,
    #[serde(default, deserialize_with = "osier_graph::json::present")]
    value: Option<Json>,
    ttl: Option<f64>,
    prefix: Option<String>,
    filter: Option<Json>,
    limit: Option<u32>,
    offset: Option<u32>,
}

impl Access {
    pub fn parse(capability: &str, request: &Json) -> Result<Self, Failure> {
        Self::of(capability, read(capability, request)?).map_err(|why| bad_request(capability, &why))
    }

    fn of(capability: &str, given: Given) -> Result<Self, String> {
        let namespace = namespace(&given.namespace)?;
        let key = given.key.filter(|key| key.len() <= NAME_BYTES);
        let key = key.ok_or_else(|| format!("it needs a `key` of up to {NAME_BYTES} bytes"));
        let everything =
            |namespace| MemoryQuery { namespace, key: None, prefix: String::new(), filter: None, limit: 1, offset: 0 };
        Ok(match capability {
            "memory.get" => Self::Read(MemoryQuery { key: Some(key?), ..everything(namespace) }),
            "memory.delete" => Self::Write(MemoryWrite { namespace, key: key?, value: None, ttl: None }),
            "memory.put" => {
                let value = Some(given.value.ok_or("it needs a `value`")?);
                let seconds = |ttl| Duration::try_from_secs_f64(ttl).ok().filter(|ttl| !ttl.is_zero());
                let ttl =
                    given.ttl.map(|ttl| seconds(ttl).ok_or("`ttl` is a number of seconds above 0")).transpose()?;
                Self::Write(MemoryWrite { namespace, key: key?, value, ttl })
            }
            _ if given.filter.as_ref().is_some_and(|filter| filter.kind() != JsonType::Object) => {
                return Err("`filter` is an object, whose entries a value must have too".into());
            }
            _ if given.limit > Some(MOST_RESULTS) => {
                return Err(format!("`limit` is at most {MOST_RESULTS}; use `offset` for more"));
            }
            _ => Self::Read(MemoryQuery {
                prefix: given.prefix.unwrap_or_default(),
                filter: given.filter,
                limit: given.limit.unwrap_or(DEFAULT_RESULTS),
                offset: given.offset.unwrap_or(0),
                ..everything(namespace)
            }),
        })
    }
}

impl Call for Access {
    type Permit = ();

    fn content(&self) -> Digest {
        let canonical = |value: &Option<Json>| value.as_ref().map(Json::canonical);
        match self {
            Self::Read(MemoryQuery { namespace, key, prefix, filter, limit, offset }) => {
                content("memory read", (namespace, key, prefix, canonical(filter), limit, offset))
            }
            Self::Write(MemoryWrite { namespace, key, value, ttl }) => {
                content("memory write", (namespace, key, canonical(value), ttl))
            }
        }
    }

    fn summary(&self) -> String {
        match self {
            Self::Read(query) => format!("read memory {}", query.namespace),
            Self::Write(write) => format!("write memory {}", write.namespace),
        }
    }

    fn nature(&self) -> Nature {
        match self {
            Self::Read(_) => Nature::MemoryRead,
            Self::Write(_) => Nature::MemoryWrite,
        }
    }

    fn authorize(&self, session: &Session) -> Result<(), Failure> {
        let (namespace, writes) = match self {
            Self::Read(query) => (&query.namespace, false),
            Self::Write(write) => (&write.namespace, true),
        };
        authorize(&session.task.grants.memory, &session.task.context, namespace, writes)
    }

    async fn perform(self, (): (), session: &Arc<Session>, _: CallId) -> Result<Performed, Failure> {
        let query = match self {
            Self::Read(query) => query,
            Self::Write(write) => return Ok(Performed::Remembered(write)),
        };
        let is_search = query.key.is_none();
        let mut items = session.task.host.recall(query).await?;
        let reply = if is_search { Json::of(&items) } else { items.pop().map_or_else(Json::null, |item| item.value) };
        Ok(Performed::Replied(Reply::new(reply, Keep::BeforeEffect)))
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
    let mut segments = namespace.split('/');
    grant.namespace.split_terminator('/').all(|granted| {
        let expected = match granted.strip_prefix("{context.").and_then(|rest| rest.strip_suffix('}')) {
            Some(path) => context_value(context, path),
            None => Some(granted.to_owned()),
        };
        segments.next().is_some_and(|segment| Some(segment) == expected.as_deref())
    })
}

fn context_value(context: &Json, path: &str) -> Option<String> {
    let value = path.split('.').try_fold(context.clone(), |value, name| value.get(name))?;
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
