//! Following a thread from one run to the next.
//!
//! A thread has no stream of its own. A follower takes its runs in the order of their records, and reads the stream of
//! each. Between runs it waits for the signal that is given when one of them starts or is closed.

use futures::StreamExt;
use futures::stream::BoxStream;
use osier::Failure;
use osier_store::{QueuedRun, Reader, RunPlace, Topic, now_ms};

use crate::{EventStream, Runs};

/// Which run a follower begins with.
pub enum FollowFrom {
    /// The one under way, or else the next.
    Now,
    /// The one under way or queued, or else the latest.
    Latest,
    /// The oldest that holds an event whose [serial](crate::HeldEvent::serial) is past this, or else as `Latest`.
    Serial(i64),
    /// This run, from after this event of it. If the run is gone, as `Latest`.
    Event { run: String, event: String },
    /// The one after this. If that is gone, as `Latest`.
    EndOf(String),
}

pub struct ThreadFollower {
    cursor: RunCursor,
    changes: BoxStream<'static, ()>,
}

/// How far through a thread's runs a follower is.
struct RunCursor {
    runs: Runs,
    thread: String,
    /// The run to begin with, and the last event of it that the client has.
    first: Option<(String, Option<String>)>,
    /// The run that was last handed out or passed over.
    previous: String,
    /// A time by which `previous` had begun. It finds the next run if that one has been rolled back or deleted.
    previous_time: i64,
}

/// A run that has started or ended.
pub struct FollowedRun {
    pub id: String,
    /// `None` if it has ended and no events of it are held. Its [`summary`](crate::RunRecords::summary) stands in.
    pub stream: Option<(QueuedRun, EventStream)>,
}

impl Runs {
    /// The thread need not exist yet. No run that is accepted after this returns is missed.
    pub async fn follow_thread(&self, thread: &str, from: FollowFrom) -> Result<ThreadFollower, Failure> {
        let mut cursor = RunCursor {
            runs: self.clone(),
            thread: thread.to_owned(),
            first: None,
            previous: String::new(),
            previous_time: 0,
        };
        cursor.seek(from).await?;
        Ok(ThreadFollower { cursor, changes: self.thread_changes(thread) })
    }

    /// Yields at once, and then whenever a run of the thread may have started or ended, or an edit has been announced.
    pub fn thread_changes(&self, thread: &str) -> BoxStream<'static, ()> {
        self.queue().signals().changes(&Topic::Thread(thread.to_owned())).boxed()
    }

    /// Wakes those who follow a thread that has been edited outside a run.
    pub fn announce_edit(&self, thread: &str) {
        self.queue().announce_edit(thread);
    }

    /// A serial that is below that of any event which the thread's runs have yet to make.
    pub async fn last_serial(&self, thread: &str) -> Result<i64, Failure> {
        Ok(self.last_serials(thread).await?.into_iter().map(|(_, serial)| serial).max().unwrap_or(0))
    }

    async fn last_serials(&self, thread: &str) -> Result<Vec<(String, i64)>, Failure> {
        let thread = thread.to_owned();
        self.query(move |queue| queue.last_serials(&thread)).await
    }
}

impl ThreadFollower {
    /// Waits for the next run to start. One that makes no events is given once it has ended.
    pub async fn next(&mut self) -> Result<FollowedRun, Failure> {
        loop {
            if let Some(run) = self.cursor.advance().await? {
                return Ok(run);
            }
            self.changes.next().await;
        }
    }
}

impl RunCursor {
    /// `None` if there is no next run, or it has nothing to show yet.
    async fn advance(&mut self) -> Result<Option<FollowedRun>, Failure> {
        let first = match self.first.clone() {
            Some((id, last_event)) => self.place_of(id).await?.map(|place| (place, last_event)),
            None => None,
        };
        let next = match first {
            Some(first) => Some(first),
            None => self.place_after_previous().await?.map(|place| (place, None)),
        };
        let Some((place, last_event)) = next else { return Ok(None) };
        let run = self.open(&place, last_event.as_deref()).await?;
        if run.is_some() {
            self.first = None;
            self.pass(place);
        }
        Ok(run)
    }

    async fn open(&self, place: &RunPlace, last_event: Option<&str>) -> Result<Option<FollowedRun>, Failure> {
        let id = place.id.clone();
        if let Some(handle) = self.runs.find(&self.thread, &id).await?
            && (place.has_ended || handle.has_started())
            && let Some(events) = handle.events(last_event)
        {
            return Ok(Some(FollowedRun { id, stream: Some((handle.run().clone(), events)) }));
        }
        Ok(place.has_ended.then_some(FollowedRun { id, stream: None }))
    }

    async fn seek(&mut self, from: FollowFrom) -> Result<(), Failure> {
        let Some(latest) = self.read(|reader, thread| reader.latest_begun_run(thread)).await? else { return Ok(()) };
        self.pass(latest.clone());
        let is_wanted = match from {
            _ if !latest.has_ended => true,
            FollowFrom::Now => false,
            _ => self.place_after_previous().await?.is_none_or(|next| next.has_ended),
        };
        if is_wanted {
            self.first = Some((latest.id, None));
        }

        match from {
            FollowFrom::Now | FollowFrom::Latest => {}
            FollowFrom::Serial(seen) => {
                for (id, _) in self.runs.last_serials(&self.thread).await?.into_iter().filter(|(_, last)| *last > seen)
                {
                    let Some(place) = self.place_of(id).await? else { continue };
                    if place.position <= latest.position {
                        self.first = Some((place.id, None));
                    }
                    break;
                }
            }
            FollowFrom::Event { run, event } => {
                if let Some(place) = self.place_of(run).await? {
                    self.first = Some((place.id, Some(event)));
                }
            }
            FollowFrom::EndOf(run) => {
                if let Some(place) = self.place_of(run).await? {
                    self.first = None;
                    self.pass(place);
                }
            }
        }
        Ok(())
    }

    fn pass(&mut self, place: RunPlace) {
        self.previous_time = now_ms().max(place.updated);
        self.previous = place.id;
    }

    async fn place_of(&self, id: String) -> Result<Option<RunPlace>, Failure> {
        self.read(move |reader, thread| reader.run_place(thread, &id)).await
    }

    async fn place_after_previous(&self) -> Result<Option<RunPlace>, Failure> {
        let (previous, time) = (self.previous.clone(), self.previous_time);
        self.read(move |reader, thread| reader.run_after(thread, &previous, time)).await
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(&Reader, &str) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let thread = self.thread.clone();
        self.runs.records().read(move |reader| query(reader, &thread)).await
    }
}
