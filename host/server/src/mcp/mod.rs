//! Offers graphs as MCP tools, over HTTP (`http`, `sessions`) and over standard input and output (`stdio`).
//!
//! Both transports end in `handler`. A tool call (`call`) is an ordinary run on the queue, stored in the same format as
//! any other. All that outlasts a request is in its thread, so any server of a cluster can take the next request.

mod arguments;
mod call;
mod form;
mod handler;
mod http;
mod numbers;
mod question;
mod report;
mod result;
mod sessions;
mod stdio;
mod tools;

use std::sync::Arc;

pub use http::add_routes;
pub use stdio::{StdioConfig, serve_stdio};
use tokio::sync::RwLock;
use tools::Tools;

use crate::app::App;
use crate::reads::Reads;

/// What the model that calls a tool may answer by itself. Anything else waits for a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ModelAnswers {
    #[default]
    None,
    /// Any question but an approval, a breakpoint, or whether to repeat an unsafe call.
    Questions,
    All,
}

/// What every MCP request shares.
struct Mcp {
    app: Arc<App>,
    reads: Reads,
    tools: Tools,
    model_answers: ModelAnswers,
    /// A call holds this shared until its run has ended or been cancelled, so that a process can wait for them all.
    calls: Arc<RwLock<()>>,
}

impl Mcp {
    fn new(app: Arc<App>, reads: Reads, model_answers: ModelAnswers) -> Arc<Self> {
        let tools = Tools::new(app.clone(), model_answers);
        Arc::new(Self { app, reads, tools, model_answers, calls: Arc::default() })
    }
}
