//! Advances the engine's epoch, which makes every running guest yield.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(2);

/// A thread that ticks while guests run, and sleeps once a whole tick passes without one.
pub struct Ticker {
    state: Arc<TickerState>,
    thread: Thread,
}

#[derive(Default)]
struct TickerState {
    running: AtomicUsize,
    ran_lately: AtomicBool,
    asleep: AtomicBool,
    closed: AtomicBool,
}

/// Keeps the ticks coming until it is dropped.
pub struct TickGuard<'a>(&'a TickerState);

impl Ticker {
    pub fn start(engine: Engine) -> std::io::Result<Self> {
        let state = Arc::<TickerState>::default();
        let shared = state.clone();
        let handle = thread::Builder::new().name("osier-ticker".into()).spawn(move || shared.tick(&engine))?;
        Ok(Self { state, thread: handle.thread().clone() })
    }

    pub fn keep_ticking(&self) -> TickGuard<'_> {
        self.state.running.fetch_add(1, SeqCst);
        self.state.ran_lately.store(true, Relaxed);
        if self.state.asleep.load(SeqCst) {
            self.thread.unpark();
        }
        TickGuard(&self.state)
    }

    /// Whether the guest that asks is the only one running.
    pub fn is_alone(&self) -> bool {
        self.state.running.load(Relaxed) == 1
    }
}

impl TickerState {
    fn tick(&self, engine: &Engine) {
        while !self.closed.load(SeqCst) {
            if !self.ran_lately.swap(false, Relaxed) {
                // This avoids a lost wake-up: a guest that starts now either sees `asleep` and unparks
                // this thread, or is counted in `running` below.
                self.asleep.store(true, SeqCst);
                if self.running.load(SeqCst) == 0 {
                    thread::park();
                }
                self.asleep.store(false, SeqCst);
            }
            thread::sleep(TICK);
            engine.increment_epoch();
        }
    }
}

impl Drop for TickGuard<'_> {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        self.thread.unpark();
    }
}
