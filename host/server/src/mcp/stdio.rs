//! Serving one client over standard input and output.

use std::time::Duration;

use osier::{CancellationToken, Error, FailureKind, Json, Runtime};
use rmcp::service::{ServerInitializeError, serve_server_with_ct};
use tokio_util::io::InspectReader;

use super::handler::Handler;
use super::{Mcp, ModelAnswers};
use crate::Config;
use crate::app::App;
use crate::reads::Reads;
use crate::users::Caller;

const MAX_RUNS: usize = 1_024;
/// How long the runs of a client that has left get to record that they were cancelled.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct StdioConfig {
    /// Whether to reload a graph when its files change.
    pub watch: bool,
    /// The context of every run.
    pub context: Option<Json>,
    pub model_answers: ModelAnswers,
}

/// Offers the graphs as MCP tools until standard input ends or `stop` is cancelled. Calls in progress are then cancelled.
///
/// It shares the store with any others of its kind, and with a [`Server`](crate::Server). Nothing else in the process
/// may use standard output.
pub async fn serve_stdio(graphs: Vec<Runtime>, config: StdioConfig, stop: CancellationToken) -> Result<(), Error> {
    let StdioConfig { watch, context, model_answers } = config;
    let config = Config {
        host: String::new(),
        port: 0,
        api_key: None,
        users: None,
        allowed_origins: Vec::new(),
        max_runs: MAX_RUNS,
        drain: CANCEL_TIMEOUT,
        watch,
        dispatcher: None,
    };
    let app = App::open_for_client(graphs, config)?;
    let _closing = app.closing.clone().drop_guard();

    let mcp = Mcp::new(app.clone(), Reads::new(app.clone()), model_answers);
    let handler =
        Handler { caller: Some(Caller::Operator), context, can_send_requests: true, ..Handler::new(mcp.clone()) };
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let input = InspectReader::new(input, handler.arguments.clone().line_reader());
    let served = match serve_server_with_ct(handler, (input, output), stop).await {
        Ok(service) => service.waiting().await.map(drop).map_err(|error| error.to_string()),
        Err(ServerInitializeError::Cancelled | ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error.to_string()),
    };
    if tokio::time::timeout(app.config.drain, mcp.calls.write()).await.is_err() {
        tracing::debug!("a run outlasted the time to cancel it");
    }
    app.stop().await?;
    Ok(served.map_err(|error| FailureKind::Input.because(format!("the MCP connection failed: {error}")))?)
}
