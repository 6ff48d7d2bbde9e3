//! Polls a guest and its outside calls, and enforces the `cpu` and `timeout` limits.
//!
//! A guest yields at every tick, so each poll is short. The thread time spent in polls is its cpu time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt as _};
use tokio::time::Sleep;

use super::ticker::Ticker;
use crate::limits::passed_node_limit;
use crate::task::{Abort, CallFuture, GuestEnd, RunningTask};

struct PolledCall {
    must_finish: bool,
    result: Result<(), Abort>,
}

pub struct TaskPoller<'a> {
    task: &'a RunningTask,
    ticker: &'a Ticker,
    calls: Option<FuturesUnordered<BoxFuture<'static, PolledCall>>>,
    /// How many of `calls` must finish before the task ends.
    calls_to_finish: usize,
    /// When the task began, moved later by the time it has spent queued for memory or an instance.
    began: Instant,
    queued_since: Option<Instant>,
    /// Since when it has had a child running. That time is the child's, and does not count either.
    calling_since: Option<Instant>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl<'a> TaskPoller<'a> {
    pub fn new(task: &'a RunningTask, ticker: &'a Ticker) -> Self {
        Self {
            task,
            ticker,
            calls: None,
            calls_to_finish: 0,
            began: Instant::now(),
            queued_since: None,
            calling_since: None,
            timer: None,
        }
    }

    /// Runs `guest` to its end, and then those of its calls that must finish.
    ///
    /// The guest's future takes kilobytes, so it comes boxed and is never moved.
    pub async fn run<T>(mut self, guest: Pin<Box<impl Future<Output = Result<T, Abort>>>>) -> Result<T, Abort> {
        let mut result = {
            let mut guest = guest;
            poll_fn(|cx| {
                if let Poll::Ready(result) = self.poll_guest(guest.as_mut(), cx) {
                    return Poll::Ready(result);
                }
                let has_news = self.poll_calls(cx)?;
                self.poll_asleep(has_news, cx)?;
                self.poll_timeout(cx).map(Err)
            })
            .await
        };
        self.queued_since = None;
        self.take_new_calls();
        if self.calls_to_finish > 0 {
            self.task.interest.end(if result.is_ok() { GuestEnd::Returned } else { GuestEnd::Stopped });
        }
        poll_fn(|cx| {
            while self.calls_to_finish > 0 {
                let (abort, timed_out) = match self.poll_calls(cx) {
                    Err(abort) => (abort, false),
                    Ok(_) if self.calls_to_finish == 0 => break,
                    Ok(_) => (std::task::ready!(self.poll_timeout(cx)), true),
                };
                // Only the first reason to abort is reported.
                if result.is_ok() {
                    result = Err(abort);
                }
                if timed_out {
                    break;
                }
            }
            Poll::Ready(())
        })
        .await;
        result
    }

    /// Runs a guest that has nothing to wait for, and so is pending only when it yields.
    ///
    /// The thread blocks between the turns of a long one.
    pub fn run_blocking<T>(mut self, guest: impl Future<Output = Result<T, Abort>>) -> Result<T, Abort> {
        let mut guest = pin!(guest);
        loop {
            crate::cpu::pace();
            if let Poll::Ready(result) = self.poll_guest(guest.as_mut(), &mut Context::from_waker(Waker::noop())) {
                return result;
            }
        }
    }

    fn poll_guest<T>(
        &mut self,
        guest: Pin<&mut impl Future<Output = Result<T, Abort>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, Abort>> {
        let _ticking = self.ticker.keep_ticking();
        if let Some(since) = self.queued_since {
            self.began += since.elapsed();
        }
        self.task.cpu.lock().resume();
        let polled = guest.poll(cx);
        let mut cpu = self.task.cpu.lock();
        if polled.is_pending() {
            cpu.suspend();
            self.queued_since = self.task.is_queued.load(Relaxed).then(Instant::now);
        }
        cpu.check().map_err(Abort::from)?;
        polled
    }

    fn take_new_calls(&mut self) {
        for CallFuture { must_finish, future } in self.task.new_calls.lock().drain(..) {
            self.calls_to_finish += usize::from(must_finish);
            let polled = async move { PolledCall { must_finish, result: future.await } };
            self.calls.get_or_insert_default().push(Box::pin(polled));
        }
    }

    /// Advances the calls in flight, and returns whether any finished. Those wake the guest through their own channels.
    fn poll_calls(&mut self, cx: &mut Context<'_>) -> Result<bool, Abort> {
        let mut has_news = false;
        loop {
            self.take_new_calls();
            let Some(calls) = &mut self.calls else { return Ok(has_news) };
            let Poll::Ready(Some(call)) = calls.poll_next_unpin(cx) else { return Ok(has_news) };
            has_news = true;
            self.calls_to_finish -= usize::from(call.must_finish);
            call.result?;
        }
    }

    /// Ends a guest that waits only for long sleeps. If a call has just finished, the guest must see that first.
    fn poll_asleep(&self, has_news: bool, cx: &Context<'_>) -> Result<(), Abort> {
        let Some(calls) = self.calls.as_ref().filter(|_| !self.task.sleeps.is_empty()) else { return Ok(()) };
        if has_news {
            cx.waker().wake_by_ref();
        } else if self.task.calls.lock().is_blocked
            && let Some(until) = self.task.sleeps.all_until(calls.len())
        {
            self.task.host().sleeps_until(until);
            return Err(Abort::Suspended);
        }
        Ok(())
    }

    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<Abort> {
        if self.task.children.lock().running > 0 || self.task.sleeps.has_child() {
            self.calling_since.get_or_insert_with(Instant::now);
            return Poll::Pending;
        }
        if let Some(since) = self.calling_since.take() {
            self.began += since.elapsed();
        }
        if self.queued_since.is_some() {
            return Poll::Pending;
        }
        let limit = self.task.spec.limits.timeout;
        let Some(deadline) = self.began.checked_add(limit) else { return Poll::Pending };
        let deadline = deadline.into();
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(cx).map(|()| passed_node_limit("timeout", format_args!("{limit:?}")).into())
    }
}

impl Drop for TaskPoller<'_> {
    fn drop(&mut self) {
        // A call holds a reference to its task, so one that is left here would be a reference cycle.
        self.task.new_calls.lock().clear();
    }
}
