//! A thread's TTL, which LangGraph gives in minutes.

use std::time::Duration;

use osier::graph::{Expiry, Ttl};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time;
use crate::error::{ApiError, Result};

const MAX_MINUTES: f64 = 100.0 * 365.0 * 24.0 * 60.0;

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with `ttl`, in minutes")]
pub struct TtlRequest {
    ttl: f64,
    strategy: Option<Expiry>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Ttl")]
pub struct WireTtl {
    strategy: Expiry,
    ttl_minutes: f64,
    expires_at: String,
}

impl TtlRequest {
    pub fn checked(self) -> Result<Ttl> {
        if self.ttl <= 0.0 || self.ttl > MAX_MINUTES {
            return Err(ApiError::invalid("`ttl.ttl` is a number of minutes, above zero and at most 100 years"));
        }
        Ok(Ttl { after: Duration::from_secs_f64(self.ttl * 60.0), expiry: self.strategy.unwrap_or_default() })
    }
}

impl WireTtl {
    pub fn new(ttl: Ttl, updated: i64) -> Self {
        Self {
            strategy: ttl.expiry,
            ttl_minutes: ttl.after.as_secs_f64() / 60.0,
            expires_at: time(ttl.deadline(updated)),
        }
    }
}
