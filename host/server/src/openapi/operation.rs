//! What a route says of itself.

use axum::http::StatusCode;
use schemars::{JsonSchema, Schema, SchemaGenerator};

type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

/// What a route takes and gives. [`about`] begins one.
#[derive(Clone)]
pub struct Operation {
    pub(super) summary: &'static str,
    pub(super) queries: Vec<SchemaFn>,
    /// The forms that its body may take.
    pub(super) bodies: Vec<Content>,
    pub(super) replies: Vec<(StatusCode, Vec<Content>)>,
}

/// An operation that has yet to say what it replies with, without which it cannot be a route's.
pub struct Summary(&'static str);

#[derive(Clone, Copy)]
pub(super) struct Content {
    pub media_type: &'static str,
    pub schema: Option<SchemaFn>,
}

pub fn about(summary: &'static str) -> Summary {
    Summary(summary)
}

impl Summary {
    pub fn reply<T: JsonSchema>(self) -> Operation {
        self.with(StatusCode::OK, vec![Content::json::<T>()])
    }

    pub fn no_content(self) -> Operation {
        self.with(StatusCode::NO_CONTENT, Vec::new())
    }

    /// Server-sent events.
    pub fn events(self) -> Operation {
        self.reply_of_type("text/event-stream")
    }

    pub fn reply_of_type(self, media_type: &'static str) -> Operation {
        self.with(StatusCode::OK, vec![Content { media_type, schema: None }])
    }

    /// A reply with no body.
    pub fn status(self, status: StatusCode) -> Operation {
        self.with(status, Vec::new())
    }

    fn with(self, status: StatusCode, contents: Vec<Content>) -> Operation {
        Operation { summary: self.0, queries: Vec::new(), bodies: Vec::new(), replies: vec![(status, contents)] }
    }
}

impl Operation {
    /// For a handler that parses its body itself.
    pub fn body<T: JsonSchema>(mut self) -> Self {
        self.bodies.push(Content::json::<T>());
        self
    }

    pub fn body_of_type(mut self, media_type: &'static str) -> Self {
        self.bodies.push(Content { media_type, schema: None });
        self
    }

    pub(super) fn query<T: JsonSchema>(mut self) -> Self {
        self.queries.push(T::json_schema);
        self
    }

    /// Another reply that it may give.
    pub fn or_reply<T: JsonSchema>(self, status: StatusCode) -> Self {
        self.or(status, Some(Content::json::<T>()))
    }

    pub fn or_status(self, status: StatusCode) -> Self {
        self.or(status, None)
    }

    fn or(mut self, status: StatusCode, content: Option<Content>) -> Self {
        match self.replies.iter_mut().find(|(known, _)| *known == status) {
            Some((_, contents)) => contents.extend(content),
            None => self.replies.push((status, Vec::from_iter(content))),
        }
        self
    }
}

impl Content {
    fn json<T: JsonSchema>() -> Self {
        Self { media_type: "application/json", schema: Some(SchemaGenerator::subschema_for::<T>) }
    }
}
