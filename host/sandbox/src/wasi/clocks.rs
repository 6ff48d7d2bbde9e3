//! Both WASI clocks read the journal's. A wait is over on a replay if it was over in real time.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::bindings::clocks::{monotonic_clock, wall_clock};
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};

use crate::guest::Guest;

const RESOLUTION: u32 = 1000;

enum Alarm {
    Rung,
    At(Instant),
}

#[async_trait]
impl Pollable for Alarm {
    async fn ready(&mut self) {
        if let Self::At(deadline) = self {
            tokio::time::sleep_until(*deadline).await;
        }
    }
}

impl Guest {
    fn alarm(&mut self, after: Duration) -> Result<Resource<DynPollable>> {
        let table = &mut self.wasi().table;
        let alarm = table.push(if after.is_zero() { Alarm::Rung } else { Alarm::At(Instant::now() + after) })?;
        subscribe(table, alarm)
    }
}

impl wall_clock::Host for Guest {
    fn now(&mut self) -> Result<Datetime> {
        let now = Duration::from_nanos(self.session.journal.lock().now()?);
        Ok(Datetime { seconds: now.as_secs(), nanoseconds: now.subsec_nanos() })
    }

    fn resolution(&mut self) -> Result<Datetime> {
        Ok(Datetime { seconds: 0, nanoseconds: RESOLUTION })
    }
}

impl monotonic_clock::Host for Guest {
    fn now(&mut self) -> Result<u64> {
        Ok(self.session.journal.lock().now()?)
    }

    fn resolution(&mut self) -> Result<u64> {
        Ok(RESOLUTION.into())
    }

    fn subscribe_instant(&mut self, when: u64) -> Result<Resource<DynPollable>> {
        let after = self.session.journal.lock().time_until(when);
        self.alarm(after)
    }

    fn subscribe_duration(&mut self, duration: u64) -> Result<Resource<DynPollable>> {
        let after = self.session.journal.lock().remaining(duration)?;
        self.alarm(after)
    }
}
