//! `std:javascript`: an ordinary script of Osier's own, whose parser the bundler installs as it would any package.

use std::sync::LazyLock;

use anyhow::Result;
use osier_graph::Code;

use crate::Builder;
use crate::embedded::FileSet;

static SOURCE: LazyLock<FileSet> =
    LazyLock::new(|| FileSet::new("std-javascript", &["plugins/std-javascript/", "plugins/js/src/json.ts"]));

pub async fn build(builder: &Builder) -> Result<Code> {
    let root = builder.cache.set_up_once(&SOURCE.name, |root| async move { SOURCE.unpack(&root) }).await?;
    super::build(builder, &root.join("plugins/std-javascript/index.ts")).await
}
