//! Who has sent a request.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use osier::graph::{Name, UserMemory};
use tokio::time::Instant;

use crate::error::{ApiError, Result};

/// A handler takes this to learn whose threads, runs and memory it may show.
#[derive(Clone, Debug)]
pub enum Caller {
    /// Whoever has the server's key or, on a server with neither a key nor users, any program on its machine.
    Operator,
    User {
        name: Name,
        /// When their token stops being accepted.
        expires: Instant,
    },
}

impl Caller {
    /// `None` for the operator.
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Operator => None,
            Self::User { name, .. } => Some(name),
        }
    }

    /// Whether they may use what belongs to `owner`. What has no owner is the operator's.
    pub fn may_see(&self, owner: Option<&str>) -> bool {
        self.user().is_none_or(|user| owner == Some(user))
    }

    /// The part of memory that they are confined to.
    pub fn memory(&self) -> Option<UserMemory> {
        self.user().map(UserMemory::of)
    }

    pub fn has_expired(&self) -> bool {
        matches!(self, Self::User { expires, .. } if *expires <= Instant::now())
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts
            .extensions
            .get()
            .cloned()
            .ok_or_else(|| ApiError::internal("a route that is open to anyone has no caller"))
    }
}
