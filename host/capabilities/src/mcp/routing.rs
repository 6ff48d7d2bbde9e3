//! Finding the call that a server's question belongs to.
//!
//! Before protocol version 2026-07-28, a server asks with a request of its own while the call stays open. Over HTTP that
//! usually comes in the call's response. Otherwise nothing links the two, and since all threads share a connection, a
//! guess could show one user's question to another. So a question is held until only one call can have asked it: the
//! others end, and the one that asked cannot. If that never settles it, the server gets an error.

use indexmap::IndexMap;
use rmcp::ErrorData;
use rmcp::model::{ElicitRequestParams, ElicitResult, RequestId};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

const QUEUED_QUESTIONS: usize = 8;
const NO_CALL: &str = "no tool call is waiting for this question";
const AMBIGUOUS: &str = "Osier cannot tell which of several tool calls asks this question; \
                         set `parallel = false` for this server in the graph file";

pub type CallNumber = u64;

/// A question that the server waits to have answered.
pub struct ServerQuestion {
    pub params: ElicitRequestParams,
    pub reply: oneshot::Sender<Result<ElicitResult, ErrorData>>,
    /// Cancelled once it is answered, or the server gives it up.
    pub ended: CancellationToken,
}

/// The open calls of one connection.
#[derive(Default)]
pub struct Routing {
    next: CallNumber,
    calls: IndexMap<CallNumber, RoutedCall>,
    held: Vec<HeldQuestion>,
}

struct RoutedCall {
    /// `None` while it is being sent.
    request: Option<RequestId>,
    questions: mpsc::Sender<ServerQuestion>,
    latest_question: Option<CancellationToken>,
}

struct HeldQuestion {
    question: ServerQuestion,
    /// The request in whose response it came.
    origin: Option<RequestId>,
    candidates: Vec<CallNumber>,
}

impl Routing {
    /// Adds a call that is about to be sent.
    pub fn open(&mut self) -> (CallNumber, mpsc::Receiver<ServerQuestion>) {
        let (questions, receiver) = mpsc::channel(QUEUED_QUESTIONS);
        self.next += 1;
        self.calls.insert(self.next, RoutedCall { request: None, questions, latest_question: None });
        (self.next, receiver)
    }

    pub fn sent(&mut self, call: CallNumber, request: RequestId) {
        self.calls[&call].request = Some(request);
        self.settle();
    }

    pub fn close(&mut self, call: CallNumber) {
        self.calls.swap_remove(&call);
        self.settle();
    }

    pub fn route(&mut self, question: ServerQuestion, origin: Option<RequestId>) {
        self.held.push(HeldQuestion { question, origin, candidates: self.calls.keys().copied().collect() });
        self.settle();
    }

    fn settle(&mut self) {
        loop {
            self.held.retain(|held| !held.question.ended.is_cancelled());
            for HeldQuestion { origin, candidates, .. } in &mut self.held {
                candidates.retain(|call| self.calls.get(call).is_some_and(|call| call.may_have_asked(origin.as_ref())));
            }
            let is_settled = |held: &HeldQuestion| held.candidates.len() <= 1;
            let found = self.held.iter().position(is_settled);
            let Some(index) = found.or_else(|| self.held.iter().rposition(|held| self.is_stuck(held))) else { return };
            let HeldQuestion { question, candidates, .. } = self.held.remove(index);
            match candidates[..] {
                [] => question.refuse(NO_CALL),
                [only] => self.calls[&only].give(question),
                _ => question.refuse(AMBIGUOUS),
            }
        }
    }

    /// Whether each of its candidates has asked one of the held questions, so that none of them will end.
    fn is_stuck(&self, held: &HeldQuestion) -> bool {
        let is_among_them = |other: &&HeldQuestion| other.candidates.iter().all(|call| held.candidates.contains(call));
        held.origin.is_none() && self.held.iter().filter(is_among_them).count() >= held.candidates.len()
    }
}

impl RoutedCall {
    fn may_have_asked(&self, origin: Option<&RequestId>) -> bool {
        match origin {
            Some(origin) => self.request.as_ref().is_none_or(|request| request == origin),
            // A call asks one question at a time.
            None => self.latest_question.as_ref().is_none_or(CancellationToken::is_cancelled),
        }
    }

    fn give(&mut self, question: ServerQuestion) {
        self.latest_question = Some(question.ended.clone());
        if let Err(error) = self.questions.try_send(question) {
            error.into_inner().refuse(NO_CALL);
        }
    }
}

impl ServerQuestion {
    fn refuse(self, why: &'static str) {
        // The receiver is gone if the server has given the question up.
        _ = self.reply.send(Err(ErrorData::invalid_request(why, None)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    struct Call {
        number: CallNumber,
        questions: mpsc::Receiver<ServerQuestion>,
        /// Set while it waits for an answer.
        reply: Option<oneshot::Receiver<Result<ElicitResult, ErrorData>>>,
        has_its_question: bool,
    }

    fn params(call: CallNumber) -> ElicitRequestParams {
        let schema = json!({"type": "object", "properties": {}});
        serde_json::from_value(json!({"message": call.to_string(), "requestedSchema": schema})).unwrap()
    }

    /// Checks what each call was given, and lets those that were refused go on.
    fn receive(calls: &mut [Call]) {
        for call in calls {
            while let Ok(question) = call.questions.try_recv() {
                assert_eq!(question.params, params(call.number));
                call.has_its_question = true;
            }
            call.reply.take_if(|reply| reply.try_recv().is_ok());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_question_goes_to_its_own_call_or_is_refused(steps in prop::collection::vec((0..3, any::<usize>()), 0..40)) {
            let mut routing = Routing::default();
            let mut calls: Vec<Call> = Vec::new();
            for (action, choice) in steps {
                let working = Vec::from_iter((0..calls.len()).filter(|index| calls[*index].reply.is_none()));
                match (action, working.get(choice % working.len().max(1))) {
                    (0, Some(&index)) => routing.close(calls.remove(index).number),
                    (1, Some(&index)) => {
                        let (reply, receiver) = oneshot::channel();
                        calls[index].reply = Some(receiver);
                        let ended = CancellationToken::new();
                        routing.route(ServerQuestion { params: params(calls[index].number), reply, ended }, None);
                    }
                    _ => {
                        let (number, questions) = routing.open();
                        calls.push(Call { number, questions, reply: None, has_its_question: false });
                    }
                }
                receive(&mut calls);
            }
            // Once the calls that can end have done so, no question is still held.
            while let Some(index) = calls.iter().position(|call| call.reply.is_none()) {
                routing.close(calls.remove(index).number);
                receive(&mut calls);
            }
            prop_assert!(calls.iter().all(|call| call.has_its_question));
        }
    }
}
