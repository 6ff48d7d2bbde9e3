//! WASI's clocks, which both read the journal's clock. On a replay, a wait whose deadline has passed ends at once.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::clocks::{monotonic_clock, wall_clock};
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};

use crate::instance::guest::Guest;

const RESOLUTION: u32 = 1000;

enum Deadline {
    Passed,
    At(Instant),
}

#[async_trait]
impl Pollable for Deadline {
    async fn ready(&mut self) {
        if let Self::At(deadline) = self {
            tokio::time::sleep_until(*deadline).await;
        }
    }
}

impl Guest {
    fn subscribe_after(&mut self, after: Duration) -> Result<Resource<DynPollable>> {
        self.task.has_waited_in_wasi.store(true, Relaxed);
        let table = &mut self.wasi().table;
        let deadline =
            table.push(if after.is_zero() { Deadline::Passed } else { Deadline::At(Instant::now() + after) })?;
        subscribe(table, deadline)
    }
}

impl wall_clock::Host for Guest {
    fn now(&mut self) -> Result<Datetime> {
        let now = Duration::from_nanos(self.task.journal.lock().now()?);
        Ok(Datetime { seconds: now.as_secs(), nanoseconds: now.subsec_nanos() })
    }

    fn resolution(&mut self) -> Result<Datetime> {
        Ok(Datetime { seconds: 0, nanoseconds: RESOLUTION })
    }
}

impl monotonic_clock::Host for Guest {
    fn now(&mut self) -> Result<u64> {
        Ok(self.task.journal.lock().now()?)
    }

    fn resolution(&mut self) -> Result<u64> {
        Ok(RESOLUTION.into())
    }

    fn subscribe_instant(&mut self, when: u64) -> Result<Resource<DynPollable>> {
        let after = self.task.journal.lock().time_until(when);
        self.subscribe_after(after)
    }

    fn subscribe_duration(&mut self, duration: u64) -> Result<Resource<DynPollable>> {
        let after = self.task.journal.lock().remaining(duration)?;
        self.subscribe_after(after)
    }
}
