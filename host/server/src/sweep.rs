//! Sweeping the store for as long as a server runs.

use std::sync::Arc;
use std::time::Duration;

use crate::app::App;

const INTERVAL: Duration = Duration::from_secs(5);

pub async fn sweep_forever(app: Arc<App>) {
    let mut sweeper = app.catalog.sweeper();
    loop {
        match sweeper.sweep(&app.graphs()).await {
            Ok(swept) => {
                if swept.threads + swept.checkpoints > 0 {
                    tracing::info!(threads = swept.threads, checkpoints = swept.checkpoints, "retention was applied");
                }
                if let Some(first) = swept.failures.first() {
                    tracing::warn!(threads = swept.failures.len(), kind = %first.kind, "some threads were not swept");
                }
            }
            Err(failure) => tracing::warn!(kind = %failure.kind, "a sweep failed, and will be tried again"),
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
