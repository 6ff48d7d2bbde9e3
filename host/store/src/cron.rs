//! Stored crons. One that will fire again has a timer, which changes only together with it.

use osier_graph::Json;
use serde::{Deserialize, Serialize};

use crate::{Op, Timer};

/// The kind of a cron's timer, whose id is the cron's.
pub const CRON_TIMER: &str = "cron";

/// Times are milliseconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cron {
    pub id: String,
    pub graph: String,
    /// The stored assistant of its runs, if they have one. It is deleted with that.
    pub assistant: Option<String>,
    /// It is deleted with this thread, unless it has a `name`.
    pub thread: Option<String>,
    pub user: Option<String>,
    /// Its name in the graph file, if that declares it.
    pub name: Option<String>,
    /// 1 when it is new, and one more with each change or firing.
    pub version: i64,
    pub created: i64,
    pub updated: i64,
    pub schedule: String,
    pub timezone: Option<String>,
    pub end_time: Option<i64>,
    pub is_enabled: bool,
    /// When it fires next, if it will.
    pub next: Option<i64>,
    /// The latest firing that made a run.
    pub last: Option<Firing>,
    /// An object, by whose entries it can be found.
    pub metadata: Json,
    /// What each run is asked to do. The store does not look inside.
    pub request: Json,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Firing {
    pub due: i64,
    pub thread: String,
    pub run: String,
}

pub enum CronOp {
    /// Refuses its whole commit as `busy` unless the stored version is the one before. A new cron is refused as
    /// `limit` if its user has `max_of_user`, and as `input` if its thread or its assistant is gone.
    Put {
        cron: Box<Cron>,
        max_of_user: u32,
    },
    Delete {
        id: String,
    },
}

/// Finds the crons that match each field that is set.
#[derive(Clone, Default)]
pub struct CronFilter {
    pub user: Option<String>,
    pub graph: Option<String>,
    /// A stored assistant's id or, for the crons that have none, a graph's name.
    pub assistant: Option<String>,
    pub thread: Option<String>,
    pub is_enabled: Option<bool>,
    pub only_declared: bool,
    pub metadata: Vec<(String, Json)>,
}

#[derive(Clone, Copy)]
pub enum CronOrder {
    Id,
    Assistant,
    Thread,
    Created,
    Updated,
    Next,
    EndTime,
}

impl Cron {
    /// The timer of its next firing.
    pub fn timer(&self) -> Option<Timer> {
        Some(Timer {
            kind: CRON_TIMER.to_owned(),
            id: self.id.clone(),
            graph: self.graph.clone(),
            user: self.user.clone(),
            thread: self.thread.clone().filter(|_| self.name.is_none()),
            due: self.next?,
            data: Json::null(),
        })
    }
}

impl From<CronOp> for Op {
    fn from(op: CronOp) -> Self {
        Self::Cron(op)
    }
}
