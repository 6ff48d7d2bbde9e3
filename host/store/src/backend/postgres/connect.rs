//! Making connections: choosing a host, and checking that it can serve as a store.

use std::future::poll_fn;
use std::sync::Arc;

use rand::seq::SliceRandom;
use tokio::task::JoinHandle;
use tokio_postgres::{AsyncMessage, Client, SimpleQueryMessage};

use super::address::{Address, HostConfig, NEEDS_SESSION_MODE, Target};
use super::describe;
use crate::backend::signals::Waiters;
use crate::backend::{StoreError, StoreErrorKind};

/// A connection on which nothing has been set yet.
pub(super) struct Connected {
    pub client: Client,
    /// Reads and writes the socket. It ends when the connection does.
    pub driver: JoinHandle<()>,
    /// Which of the address's hosts it is to.
    host_index: usize,
}

impl Address {
    /// Connects to the first host that is of the kind wanted. Its notifications go to `waiters`.
    pub async fn connect(&self, waiters: Option<&Arc<Waiters>>) -> Result<Connected, StoreError> {
        let mut order: Vec<_> = (0..self.hosts.len()).collect();
        if self.is_shuffled {
            order.shuffle(&mut rand::rng());
        }
        let passes = match self.target {
            Target::PreferStandby => vec![Target::Standby, Target::Any],
            target => vec![target],
        };
        let mut problems = Vec::new();
        for target in passes {
            problems.clear();
            for &index in &order {
                match self.connect_to(index, target, waiters).await {
                    Ok(connected) => return Ok(connected),
                    Err(problem) if self.hosts.len() == 1 => problems.push(problem),
                    Err(problem) => problems.push(format!("{}: {problem}", self.hosts[index].name)),
                }
            }
        }
        Err(self.unreachable(&problems.join("; ")))
    }

    /// Makes two connections, and fails unless each keeps a server process to itself.
    ///
    /// A pooler in transaction mode hands a process on after each statement. Either the second connection gets the
    /// one that the first has just had, or the first gets another. This comes before any setting is made, since that
    /// would leak to the pooler's other clients.
    pub async fn connect_unpooled_pair(&self) -> Result<[Connected; 2], StoreError> {
        let first = self.connect(None).await?;
        let second = self.connect_to(first.host_index, Target::Any, None).await;
        let second = second.map_err(|problem| self.unreachable(&problem))?;
        let compare = async {
            let process = "SELECT pg_backend_pid() || ' ' || extract(epoch FROM pg_postmaster_start_time())";
            let own = ask(&first.client, process).await?;
            Ok(ask(&first.client, process).await? == own
                && ask(&second.client, process).await? != own
                && ask(&first.client, process).await? == own)
        };
        if !self.in_time(compare).await.map_err(|problem| self.unreachable(&problem))? {
            return Err(StoreError::new(
                StoreErrorKind::Rejected,
                format!("the store {} {NEEDS_SESSION_MODE}", self.name),
            ));
        }
        Ok([first, second])
    }

    /// Runs `work` within the connect timeout, and describes its error.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, String> {
        match tokio::time::timeout(self.timeout, work).await {
            Ok(outcome) => outcome.map_err(|error| describe(&error)),
            Err(_) => Err(format!("it did not answer within {} seconds", self.timeout.as_secs())),
        }
    }

    pub fn unreachable(&self, problem: &str) -> StoreError {
        StoreError::new(StoreErrorKind::Unreachable, format!("the store {} cannot be reached: {problem}", self.name))
    }

    async fn connect_to(
        &self,
        host_index: usize,
        target: Target,
        waiters: Option<&Arc<Waiters>>,
    ) -> Result<Connected, String> {
        let HostConfig { config, .. } = &self.hosts[host_index];
        let (client, mut connection) = self.in_time(config.connect(self.tls.clone())).await?;
        let waiters = waiters.cloned();
        let driver = tokio::spawn(async move {
            while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                match (message, &waiters) {
                    (Ok(AsyncMessage::Notification(notification)), Some(waiters)) => {
                        waiters.wake(notification.payload())
                    }
                    (Ok(_), _) => {}
                    (Err(error), _) => return tracing::debug!("a connection to Postgres ended: {}", describe(&error)),
                }
            }
        });

        let (question, wanted, otherwise) = match target {
            Target::Any | Target::PreferStandby => return Ok(Connected { client, driver, host_index }),
            Target::ReadWrite => ("SHOW transaction_read_only", "off", "it is read-only"),
            Target::ReadOnly => ("SHOW transaction_read_only", "on", "it is not read-only"),
            Target::Primary => ("SELECT pg_is_in_recovery()", "f", "it is a standby"),
            Target::Standby => ("SELECT pg_is_in_recovery()", "t", "it is not a standby"),
        };
        if self.in_time(ask(&client, question)).await? != wanted {
            return Err(format!("{otherwise}, which `target_session_attrs` rules out"));
        }
        Ok(Connected { client, driver, host_index })
    }
}

/// The one value that a query gives. No statement is prepared, so this works through any pooler.
async fn ask(client: &Client, query: &str) -> Result<String, tokio_postgres::Error> {
    for message in client.simple_query(query).await? {
        if let SimpleQueryMessage::Row(row) = message {
            return Ok(row.try_get(0)?.unwrap_or_default().to_owned());
        }
    }
    Ok(String::new())
}
