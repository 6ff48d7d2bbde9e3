//! The slice that this thread is running, and the ways in which the code inside it gives way.
//!
//! Outside any slice they do nothing.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use osier_graph::Tenant;

use super::credit::Account;
use super::pool::{Pool, Turn};
use super::{SLICE, threads};

/// A slice of this length has missed a tick, so its code does not yield.
const OVERDUE: Duration = Duration::from_millis(3);
/// Tokio gives a worker's tasks back to a thread that stops blocking before another has taken them. So it blocks this
/// long at least.
const HANDOVER: Duration = Duration::from_micros(500);

thread_local! {
    static CURRENT: RefCell<Option<Slice>> = const { RefCell::new(None) };
}

pub struct Slice {
    pool: &'static Pool,
    account: Arc<Account>,
    /// When it began, or last had a new turn.
    began: Instant,
    is_inline: bool,
    /// An inline slice has none until it blocks.
    pub turn: Option<Turn>,
    /// Whether the future's next slice belongs in the pool.
    pub is_long: bool,
}

impl Slice {
    /// A slice without a turn is inline.
    pub fn new(pool: &'static Pool, account: Arc<Account>, began: Instant, turn: Option<Turn>) -> Self {
        Self { pool, account, began, is_inline: turn.is_none(), turn, is_long: false }
    }

    /// Runs `work`, which must not unwind, as this slice.
    pub fn run<T>(self, work: impl FnOnce() -> T) -> (T, Self) {
        CURRENT.set(Some(self));
        let value = work();
        let mut slice = CURRENT.take().expect("a slice is put back by whatever takes it");
        if slice.is_inline {
            slice.leave_worker();
        }
        (value, slice)
    }

    /// Charges the time that it has had on the worker, unless that has been done.
    fn leave_worker(&mut self) {
        if self.turn.is_none() {
            let cost = self.began.elapsed();
            self.account.credit.spend(self.began, self.pool.time_to_earn(cost));
            self.is_long |= cost >= SLICE;
        }
    }
}

pub fn is_in_slice() -> bool {
    with_current(|_| ()).is_some()
}

/// Whose work this thread is doing. Outside any slice it is the host's own.
pub fn current_tenant() -> Tenant {
    with_current(|slice| slice.account.tenant.clone()).unwrap_or_default()
}

/// Ends the slice if it is used up. A loop whose awaits may all be ready calls this.
pub async fn yield_if_due() {
    if with_current(|slice| slice.began.elapsed() >= SLICE) == Some(true) {
        tokio::task::yield_now().await;
    }
}

/// Goes on in the pool, ahead of work that may be long and can neither yield nor call [`pace`].
pub async fn move_to_pool() {
    let is_inline = with_current(|slice| {
        slice.is_long = true;
        slice.is_inline
    });
    if is_inline == Some(true) {
        tokio::task::yield_now().await;
    }
}

/// Blocks until the tenant's next turn if the slice is overdue. Code that cannot yield calls this now and then.
pub fn pace() {
    with_current(|slice| {
        if slice.began.elapsed() < OVERDUE {
            return;
        }
        slice.leave_worker();
        slice.turn = Some(if slice.is_inline {
            let held = slice.pool.hold(&slice.account, slice.turn.take());
            threads::off_worker(|| {
                thread::sleep(HANDOVER);
                slice.pool.next_turn(&slice.account, Some(held))
            })
        } else {
            slice.pool.next_turn(&slice.account, slice.turn.take())
        });
        slice.began = Instant::now();
    });
}

/// Runs `blocked`, which waits for another thread, without holding a worker or a turn meanwhile.
pub fn wait<T>(blocked: impl FnOnce() -> T) -> T {
    with_current(|slice| {
        slice.leave_worker();
        slice.turn = Some(slice.pool.hold(&slice.account, slice.turn.take()));
    });
    threads::off_worker(blocked)
}

/// Not inlined, since a guest's stack moves between threads, and so must not keep the address of a thread's variable.
#[inline(never)]
fn with_current<T>(work: impl FnOnce(&mut Slice) -> T) -> Option<T> {
    CURRENT.with_borrow_mut(|slice| slice.as_mut().map(work))
}
