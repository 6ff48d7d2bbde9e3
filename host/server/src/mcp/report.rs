//! A run's events as notifications of progress and as log messages.
#![expect(deprecated, reason = "MCP is retiring log messages, which today's clients still show")]

use osier_runs::StreamEvent;
use rmcp::model::{LoggingLevel, LoggingMessageNotificationParam, ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};

const MAX_MESSAGE_CHARACTERS: usize = 1_000;

pub struct Reporter {
    peer: Peer<RoleServer>,
    progress_token: Option<ProgressToken>,
    wants_logs: bool,
    /// How many notifications of progress have been sent. A graph has no total to count towards.
    progress: u32,
}

/// Whether a client that asks for this level gets the lines that nodes print.
pub fn includes_logs(level: LoggingLevel) -> bool {
    matches!(level, LoggingLevel::Debug | LoggingLevel::Info)
}

impl Reporter {
    pub fn new(peer: Peer<RoleServer>, progress_token: Option<ProgressToken>, wants_logs: bool) -> Self {
        Self { peer, progress_token, wants_logs, progress: 0 }
    }

    /// The stream modes whose events it needs.
    pub fn modes(&self) -> Vec<&'static str> {
        let mut modes = if self.progress_token.is_some() { vec!["updates", "custom"] } else { Vec::new() };
        modes.extend(self.wants_logs.then_some("logs"));
        modes
    }

    pub async fn report(&mut self, StreamEvent { channel, data, .. }: StreamEvent) {
        let message = match channel.as_deref() {
            Some("logs") => {
                let [node, line] = ["name", "line"].map(|field| data.get(field)?.string());
                let log = LoggingMessageNotificationParam::new(LoggingLevel::Info, line.unwrap_or_default().into());
                return ignore(self.peer.notify_logging_message(log.with_logger(node.unwrap_or_default())).await);
            }
            Some("custom") => data.string().unwrap_or_else(|| data.text().to_owned()),
            Some("updates") => match data.entries().unwrap_or_default().pop() {
                Some((node, _)) if node != "__interrupt__" => format!("{node} finished"),
                _ => return,
            },
            _ => return,
        };
        let Some(token) = self.progress_token.clone() else { return };
        self.progress += 1;
        let progress = ProgressNotificationParam::new(token, self.progress.into());
        ignore(self.peer.notify_progress(progress.with_message(format!("{message:.MAX_MESSAGE_CHARACTERS$}"))).await);
    }
}

/// A client that has left cancels its call by other means.
pub fn ignore(sent: Result<(), impl std::fmt::Display>) {
    if let Err(error) = sent {
        tracing::debug!(%error, "an MCP notification was not delivered");
    }
}
