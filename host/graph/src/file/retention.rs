//! Checking `[retention]`.

use super::forms::Spanned;
use super::{Checker, GraphError, syntax};
use crate::{Retention, Ttl};

impl Checker<'_, '_> {
    pub(super) fn retention(&self, table: Option<Spanned<syntax::Retention>>) -> Result<Retention, GraphError> {
        let Some(table) = table else { return Ok(Retention::default()) };
        let span = table.span();
        let syntax::Retention { ttl, strategy, checkpoints } = table.into_inner();
        if self.loader.depth > 1 {
            return Err(self.advise(span, "a subgraph has no threads of its own", "set `retention` in the top graph"));
        }
        if ttl.is_some_and(|ttl| ttl.0.is_zero()) {
            return Err(self.advise(span, "a `ttl` of zero would expire every thread", "leave it out to keep them"));
        }
        if ttl.is_none() && strategy.is_some() {
            return Err(self.advise(span, "`strategy` needs a `ttl`", "such as `ttl = \"30d\"`"));
        }
        Ok(Retention { ttl: ttl.map(|ttl| Ttl { after: ttl.0, expiry: strategy.unwrap_or_default() }), checkpoints })
    }
}
