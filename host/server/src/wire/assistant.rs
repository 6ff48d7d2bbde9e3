//! What a client asks of an assistant, and what it is told of one.

use indexmap::IndexMap;
use osier::Json;
use osier_store::{Assistant, AssistantVersion};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::run::RunConfig;
use super::thread::Metadata;
use super::{IfExists, merged, time};
use crate::error::{ApiError, Result};
use crate::openapi::Object;
use crate::request::field::{nested, object};

const MAX_ASSISTANT_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 1_024;
/// The entry of metadata by which the operator lets every user see and run an assistant.
const SHARED: &str = "shared";

#[derive(Deserialize, JsonSchema)]
pub struct AssistantCreate {
    /// A UUID. Without one, the server chooses.
    pub assistant_id: Option<String>,
    pub if_exists: Option<IfExists>,
    graph_id: String,
    name: Option<String>,
    description: Option<String>,
    #[serde(default, deserialize_with = "object")]
    #[schemars(with = "Option<RunConfig>")]
    config: Option<Json>,
    #[serde(default, deserialize_with = "object")]
    #[schemars(with = "Option<Object>")]
    context: Option<Json>,
    #[serde(default)]
    metadata: Metadata,
}

/// What it leaves out stays as it is.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AssistantPatch {
    pub graph_id: Option<String>,
    name: Option<String>,
    description: Option<String>,
    #[serde(deserialize_with = "object")]
    #[schemars(with = "Option<RunConfig>")]
    config: Option<Json>,
    #[serde(deserialize_with = "object")]
    #[schemars(with = "Option<Object>")]
    context: Option<Json>,
    /// Its entries are set, and the others stay.
    metadata: Metadata,
}

/// An assistant's `config` is kept as it was sent, and must be one that a run could have.
#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Assistant")]
struct ConfigCheck {
    #[serde(deserialize_with = "nested", rename = "config")]
    _config: RunConfig,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Assistant")]
pub struct WireAssistant<'a> {
    assistant_id: &'a str,
    graph_id: &'a str,
    name: &'a str,
    description: Option<&'a str>,
    version: u32,
    /// Its `configurable` is `context` again.
    #[schemars(with = "Object")]
    config: Json,
    #[schemars(with = "Object")]
    context: &'a Json,
    #[schemars(with = "Object")]
    metadata: &'a Json,
    created_at: String,
    /// A listed version has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    updated_at: Option<String>,
}

impl AssistantCreate {
    /// The change that makes a blank assistant into this one.
    pub fn into_patch(self) -> AssistantPatch {
        let Self { graph_id, name, description, config, context, metadata, .. } = self;
        let name = name.filter(|name| !name.is_empty()).or_else(|| Some("Untitled".to_owned()));
        AssistantPatch { graph_id: Some(graph_id), name, description, config, context, metadata }
    }
}

impl AssistantPatch {
    /// Changes the assistant's current version in place.
    pub fn apply_to(&self, assistant: &mut Assistant) -> Result<()> {
        let version = &mut assistant.current;
        if let Some(graph) = &self.graph_id {
            version.graph.clone_from(graph);
        }
        if let Some(name) = &self.name {
            check_name(name)?;
            version.name.clone_from(name);
        }
        if self.description.is_some() {
            version.description.clone_from(&self.description);
        }
        if let Some(context) = self.new_context()? {
            version.context = context;
        }
        if let Some(config) = &self.config {
            crate::request::parse::<ConfigCheck>(&Json::of(&IndexMap::from([("config", config)])))?;
            let mut entries = config.entries().unwrap_or_default();
            entries.shift_remove("configurable");
            version.config = Json::of(&entries);
        }
        version.metadata = merged(&version.metadata, &Json::of(self.metadata.entries()));
        version.is_shared = assistant.user.is_none() && version.metadata.get(SHARED) == Some(Json::of(&true));
        if Json::of(version).text().len() > MAX_ASSISTANT_BYTES {
            return Err(ApiError::invalid("an assistant, with its context and metadata, is past the limit of 256 KiB"));
        }
        Ok(())
    }

    /// `config.configurable` is the older name of `context`.
    fn new_context(&self) -> Result<Option<Json>> {
        let configurable = self.config.as_ref().and_then(|config| config.get("configurable"));
        match (configurable.filter(|it| !it.is_null()), self.context.clone()) {
            (Some(configurable), Some(context)) if is_empty(&context) => Ok(Some(configurable)),
            (Some(configurable), Some(context))
                if !is_empty(&configurable) && configurable.canonical() != context.canonical() =>
            {
                Err(ApiError::invalid("`config.configurable` and `context` are one setting, and differ; give only one"))
            }
            (configurable, context) => Ok(context.or(configurable)),
        }
    }
}

impl<'a> WireAssistant<'a> {
    pub fn of_version(id: &'a str, version: &'a AssistantVersion) -> Self {
        let mut config = version.config.clone();
        if !is_empty(&version.context) {
            config = merged(&config, &Json::of(&IndexMap::from([("configurable", &version.context)])));
        }
        Self {
            assistant_id: id,
            graph_id: &version.graph,
            name: &version.name,
            description: version.description.as_deref(),
            version: version.number,
            config,
            context: &version.context,
            metadata: &version.metadata,
            created_at: time(version.created),
            updated_at: None,
        }
    }
}

impl<'a> From<&'a Assistant> for WireAssistant<'a> {
    fn from(assistant: &'a Assistant) -> Self {
        Self {
            created_at: time(assistant.created),
            updated_at: Some(time(assistant.updated)),
            ..Self::of_version(&assistant.id, &assistant.current)
        }
    }
}

pub fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(ApiError::invalid(format!("`name` has at most {MAX_NAME_BYTES} bytes, and no control character")));
    }
    Ok(())
}

fn is_empty(object: &Json) -> bool {
    object.text() == "{}"
}
