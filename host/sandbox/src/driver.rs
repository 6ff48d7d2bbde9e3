//! Polls a guest and its calls, and holds them to the limits on time.
//!
//! A guest yields at every tick, so no poll lasts long, and what its thread uses inside polls is its cpu time.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt as _};
use tokio::time::Sleep;

use crate::limits::passed_own;
use crate::session::Session;
use crate::stop::Stop;
use crate::ticker::Ticker;

/// A call in flight.
pub struct Job {
    /// Whether the task waits for it before ending, so that its reply is recorded.
    pub costly: bool,
    pub work: BoxFuture<'static, Result<(), Stop>>,
}

/// A job's `costly`, and how it ended.
type Finished = (bool, Result<(), Stop>);

pub struct Driver<'a> {
    session: &'a Session,
    ticker: &'a Ticker,
    jobs: Option<FuturesUnordered<BoxFuture<'static, Finished>>>,
    costly_jobs: usize,
    /// When the task began, moved later by the time it has spent queued for memory.
    began: Instant,
    queued_since: Option<Instant>,
    alarm: Option<Pin<Box<Sleep>>>,
}

impl<'a> Driver<'a> {
    pub fn new(session: &'a Session, ticker: &'a Ticker) -> Self {
        Self { session, ticker, jobs: None, costly_jobs: 0, began: Instant::now(), queued_since: None, alarm: None }
    }

    /// Runs `guest` to its end, and then the costly calls that it left in flight.
    ///
    /// The guest's future takes kilobytes, so it comes boxed and is never moved.
    pub async fn run<T>(mut self, guest: Pin<Box<impl Future<Output = Result<T, Stop>>>>) -> Result<T, Stop> {
        let mut ending = {
            let mut guest = guest;
            poll_fn(|cx| {
                if let Poll::Ready(ending) = self.poll_guest(guest.as_mut(), cx) {
                    return Poll::Ready(ending);
                }
                self.poll_jobs(cx)?;
                self.poll_timeout(cx).map(Err)
            })
            .await
        };
        self.queued_since = None;
        self.adopt_jobs();
        // The first reason to stop is the one that is reported.
        poll_fn(|cx| {
            while self.costly_jobs > 0 {
                let (stop, expired) = match self.poll_jobs(cx) {
                    Err(stop) => (stop, false),
                    Ok(()) if self.costly_jobs == 0 => break,
                    Ok(()) => (std::task::ready!(self.poll_timeout(cx)), true),
                };
                if ending.is_ok() {
                    ending = Err(stop);
                }
                if expired {
                    break;
                }
            }
            Poll::Ready(())
        })
        .await;
        ending
    }

    /// Runs a guest that has nothing to wait for, and so is pending only when it yields.
    pub fn run_blocking<T>(mut self, guest: impl Future<Output = Result<T, Stop>>) -> Result<T, Stop> {
        let mut guest = pin!(guest);
        loop {
            if let Poll::Ready(ending) = self.poll_guest(guest.as_mut(), &mut Context::from_waker(Waker::noop())) {
                return ending;
            }
        }
    }

    fn poll_guest<T>(
        &mut self,
        guest: Pin<&mut impl Future<Output = Result<T, Stop>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, Stop>> {
        let _ticking = self.ticker.keep_ticking();
        if let Some(since) = self.queued_since {
            self.began += since.elapsed();
        }
        self.session.cpu.lock().resume();
        let polled = guest.poll(cx);
        let mut cpu = self.session.cpu.lock();
        if polled.is_pending() {
            cpu.suspend();
            self.queued_since = self.session.queued.load(Relaxed).then(Instant::now);
        }
        cpu.check().map_err(Stop::from)?;
        polled
    }

    fn adopt_jobs(&mut self) {
        for Job { costly, work } in self.session.launched.lock().drain(..) {
            self.costly_jobs += usize::from(costly);
            self.jobs.get_or_insert_default().push(Box::pin(async move { (costly, work.await) }));
        }
    }

    /// Advances the calls in flight. Those that end wake the guest themselves.
    fn poll_jobs(&mut self, cx: &mut Context<'_>) -> Result<(), Stop> {
        loop {
            self.adopt_jobs();
            let Some(jobs) = &mut self.jobs else { return Ok(()) };
            let Poll::Ready(Some((costly, ending))) = jobs.poll_next_unpin(cx) else { return Ok(()) };
            self.costly_jobs -= usize::from(costly);
            ending?;
        }
    }

    fn poll_timeout(&mut self, cx: &mut Context<'_>) -> Poll<Stop> {
        let limit = self.session.task.limits.timeout;
        let Some(deadline) = self.began.checked_add(limit).filter(|_| self.queued_since.is_none()) else {
            return Poll::Pending;
        };
        let deadline = deadline.into();
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if alarm.deadline() != deadline {
            alarm.as_mut().reset(deadline);
        }
        alarm.as_mut().poll(cx).map(|()| passed_own("timeout", format_args!("{limit:?}")).into())
    }
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        // A job holds its session, so one left here would keep both alive.
        self.session.launched.lock().clear();
    }
}
