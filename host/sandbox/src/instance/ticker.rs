//! Advances the engine's epoch, which makes every running guest yield.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

const TICK: Duration = Duration::from_millis(2);

/// The ticks of all engines.
static TICKS: AtomicU32 = AtomicU32::new(0);

/// A number that changes at each tick, and is cheaper to read than a clock.
pub fn ticks() -> u32 {
    TICKS.load(Relaxed)
}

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
    second_engine: OnceLock<Engine>,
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

    /// Ticks for the overflow pool's engine too. One ticker serves both, since a task may move between them.
    pub fn add_engine(&self, engine: &Engine) {
        self.state.second_engine.get_or_init(|| engine.clone());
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
            self.second_engine.get().map(Engine::increment_epoch);
            TICKS.fetch_add(1, Relaxed);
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
