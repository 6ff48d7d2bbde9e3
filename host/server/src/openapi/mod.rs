//! The OpenAPI document, which is generated from the route table.
//!
//! A route is added together with its [`Operation`], which names the type of its reply. The types of its body and query
//! come from its handler's arguments (`arguments`). `tests/server/test_openapi.py` holds real replies to the document.

mod arguments;
mod operation;

use std::borrow::Cow;

pub use arguments::Arguments;
use operation::Content;
pub use operation::{Operation, about};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use crate::error::{ApiError, Result};
use crate::routes::{Access, Route};

const DESCRIPTION: &str = "The LangGraph Server API, and Osier's own endpoints. A body's optional field may be `null`, \
    and a list of one name may be the name alone. A reply to a request that has `select` has only the fields selected.";

/// Stands for any JSON object, in `#[schemars(with = "Object")]` or as a reply's type.
pub struct Object;

/// A type's schema differs by whether it is read or written, as in which fields are required.
struct Generators {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
    /// For a query, whose schema is taken apart.
    queries: SchemaGenerator,
}

impl JsonSchema for Object {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Object".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object"})
    }
}

pub fn document(routes: &[Route]) -> Result<Value> {
    let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut generators = Generators {
        requests: settings.clone().into_generator(),
        replies: settings.for_serialize().into_generator(),
        queries: inline_generator(),
    };
    let mut paths = json!({});
    for route in routes {
        paths[route.path][route.method.to_lowercase()] = generators.describe(route);
    }
    let mut schemas = generators.requests.take_definitions(true);
    for (name, schema) in generators.replies.take_definitions(true) {
        if *schemas.entry(&name).or_insert_with(|| schema.clone()) != schema {
            return Err(ApiError::internal(format!("a request's type and a reply's are both called `{name}`")));
        }
    }
    schemas.sort_keys();
    Ok(json!({
        "openapi": "3.1.0",
        "info": {"title": "Osier", "version": env!("CARGO_PKG_VERSION"), "description": DESCRIPTION},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
                "bearer": {"type": "http", "scheme": "bearer", "description": "The server's key, or a user's JWT"},
            },
        },
    }))
}

/// Makes requests' schemas that have no references to follow, unless their type contains itself.
pub fn inline_generator() -> SchemaGenerator {
    SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator()
}

impl Generators {
    fn describe(&mut self, route: &Route) -> Value {
        let Route { method, path, access, operation } = route;
        let words = path.split(|letter: char| !letter.is_ascii_alphanumeric()).skip(1);
        let id = Vec::from_iter(words).join("_").replace("__", "_");
        let mut described = json!({
            "summary": operation.summary,
            "operationId": format!("{}_{id}", method.to_lowercase()),
            "x-access": access,
            "security": if *access == Access::Anyone { json!([]) } else { json!([{"key": []}, {"bearer": []}]) },
            "parameters": self.parameters(route),
        });
        if !operation.bodies.is_empty() {
            described["requestBody"] = json!({"content": content(&operation.bodies, &mut self.requests)});
        }
        let error = json!({"application/json": {"schema": self.replies.subschema_for::<ApiError>()}});
        let mut responses = json!({"default": {"description": "Why the request failed", "content": error}});
        for (status, contents) in &operation.replies {
            let mut response = json!({"description": status.canonical_reason()});
            if !contents.is_empty() {
                response["content"] = content(contents, &mut self.replies).into();
            }
            responses[status.as_str()] = response;
        }
        described["responses"] = responses;
        described
    }

    fn parameters(&mut self, route: &Route) -> Vec<Value> {
        let mut parameters = Vec::new();
        for name in route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
            parameters.push(json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        }
        for query in &route.operation.queries {
            let query = query(&mut self.queries).to_value();
            let required = query["required"].as_array().cloned().unwrap_or_default();
            for (name, schema) in query["properties"].as_object().into_iter().flatten() {
                let is_required = required.iter().any(|required| required == name);
                parameters.push(json!({"name": name, "in": "query", "required": is_required, "schema": schema}));
            }
        }
        parameters
    }
}

fn content(contents: &[Content], generator: &mut SchemaGenerator) -> Map<String, Value> {
    let mut by_media_type = Map::new();
    for Content { media_type, schema } in contents {
        let described = schema.map_or_else(|| json!({}), |schema| json!({"schema": schema(generator)}));
        by_media_type.insert((*media_type).to_owned(), described);
    }
    by_media_type
}
