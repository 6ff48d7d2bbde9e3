//! `interrupt`: a question with a deadline.
//!
//! The sandbox only fixes the deadline. The host decides whether an answer came before it, and journals which.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use osier_graph::json::present;
use osier_graph::{Failure, FailureKind, Json};
use serde::Deserialize;

use super::definition::GrantCheck;
use super::handle::CallHandle;
use super::registry::AnyCapability;
use crate::journal::TimedAnswer;
use crate::task::{Abort, RunningTask};

pub const NAME: &str = "interrupt";

const MAX_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

pub struct Interrupt;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    #[serde(default = "Json::null")]
    question: Json,
    #[serde(default = "Json::null")]
    timeout: Json,
    /// `null` is a default too.
    #[serde(default, deserialize_with = "present")]
    default: Option<Json>,
}

impl AnyCapability for Interrupt {
    fn grant(&self) -> GrantCheck {
        GrantCheck::Unrestricted
    }

    fn start(self: Arc<Self>, _: &str, task: &Arc<RunningTask>, request: &Json) -> Result<CallHandle, Abort> {
        task.host().check_interrupt()?;
        let (Request { question, default, .. }, timeout) = match parse(request) {
            Ok(parsed) => parsed,
            Err(failure) => return CallHandle::refused(failure),
        };
        task.is_cacheable.store(false, Relaxed);
        let answer = task.journal.lock().answer_within(question.clone(), timeout, default.is_some());
        let value = match answer {
            TimedAnswer::Given(answer) => Ok(answer),
            TimedAnswer::TimedOut => {
                task.host().question_timed_out(&question, default.as_ref());
                default.ok_or_else(|| {
                    let question = question.preview(100);
                    FailureKind::Node.because(format!("the question {question} timed out after {timeout:?}"))
                })
            }
            TimedAnswer::Awaited(question, entries) => {
                let abort = task.pause(question);
                // A task that is blocked has not asked yet, so its time does not start.
                if matches!(abort, Abort::Paused(_)) && !entries.is_empty() {
                    task.host().record(entries);
                }
                return Err(abort);
            }
        };
        Ok(CallHandle::at_once(value))
    }
}

fn parse(request: &Json) -> Result<(Request, Duration), Failure> {
    let invalid = |problem: String| FailureKind::Node.because(format!("bad `{NAME}` request: {problem}"));
    let request: Request = request.to().map_err(|why| invalid(why.to_string()))?;
    if request.timeout.is_null() {
        return Err(invalid("it needs a `timeout`, in milliseconds".to_owned()));
    }
    let timeout = request.timeout.to::<f64>().ok().and_then(|ms| Duration::try_from_secs_f64(ms / 1e3).ok());
    match timeout.filter(|timeout| *timeout <= MAX_TIMEOUT) {
        Some(timeout) => Ok((request, timeout)),
        None => {
            let given = request.timeout.preview(60);
            Err(invalid(format!("`timeout` is a number of milliseconds, from 0 to 100 years, not {given}")))
        }
    }
}
