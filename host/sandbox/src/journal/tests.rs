use proptest::prelude::*;

use super::*;

/// A stored journal, and the run that is now reading it.
#[derive(Default)]
struct Task {
    stored: Vec<JournalEntry>,
    run: Journal,
}

impl Task {
    /// Runs again, from entries that have been through their stored form.
    fn resume(&mut self) {
        self.run = Journal::open(Json::of(&self.stored).to().unwrap());
    }

    fn fail_and_resume(&mut self) {
        self.stored.push(JournalEntry::failed());
        self.resume();
    }

    fn answer(&mut self, question: &Question, answer: &str) {
        self.stored.extend(self.run.take_unrecorded());
        self.stored.push(question.answer(Json::parse(answer).unwrap()).unwrap());
        self.resume();
    }

    /// Starts a call, which is unsafe if it is a POST.
    fn start(&mut self, request: &str) -> (CallId, CallPlan) {
        let is_unsafe = request.starts_with("POST");
        let (call, plan) = self.run.plan(Digest::of(request), is_unsafe);
        if is_unsafe && plan == CallPlan::Live {
            self.stored.extend(self.run.record_intent(call, request));
        }
        (call, plan)
    }

    fn finish(&mut self, call: CallId, reply: u64, retention: Retention) {
        self.stored.extend(self.run.reply(call, CallReply::new(Json::of(&reply), retention)).1);
    }

    /// The recorded reply to `request`, or else `live`.
    fn call(&mut self, request: &str, live: u64, retention: Retention) -> u64 {
        match self.start(request) {
            (call, CallPlan::Live) => {
                self.finish(call, live, retention);
                live
            }
            (_, CallPlan::Replay { reply, .. }) => reply.value.unwrap().to().unwrap(),
            (_, plan) => panic!("{request} paused: {plan:?}"),
        }
    }
}

#[test]
fn a_resume_replays_everything_and_a_retry_only_effects() {
    let calls = [
        ("read", Retention::BeforeEffect),
        ("GET", Retention::Never),
        ("POST", Retention::Always),
        ("read", Retention::BeforeEffect),
    ];
    let mut task = Task::default();
    let attempt = |task: &mut Task, live| calls.map(|(request, retention)| task.call(request, live, retention));
    assert_eq!(attempt(&mut task, 1), [1, 1, 1, 1]);
    task.resume();
    assert_eq!(attempt(&mut task, 2), [1, 1, 1, 1]);
    task.fail_and_resume();
    assert_eq!(attempt(&mut task, 3), [1, 3, 1, 3]);
}

#[test]
fn an_answer_counts_for_one_occurrence_of_one_question() {
    let mut task = Task::default();
    let wednesday = task.run.answer(Json::of("Wednesday?")).unwrap_err();
    task.answer(&wednesday, "null");
    task.fail_and_resume();
    assert!(task.run.answer(Json::of("Friday?")).is_err());
    assert_eq!(task.run.answer(Json::of("Wednesday?")), Ok(Json::null()));
    assert_ne!(task.run.answer(Json::of("Wednesday?")).unwrap_err().id(), wednesday.id());
}

#[test]
fn a_retry_keeps_the_seed_and_the_time_that_led_to_a_request() {
    let mut task = Task::default();
    let request = |task: &mut Task| format!("POST {} {}", task.run.now().unwrap(), task.run.random().next_u64());
    let first = request(&mut task);
    task.call(&first, 1, Retention::Always);
    std::thread::sleep(Duration::from_millis(1));
    let later = task.run.now().unwrap();
    task.call("GET", 1, Retention::Never);
    task.fail_and_resume();
    std::thread::sleep(Duration::from_millis(1));
    assert_eq!(request(&mut task), first);
    assert!(task.run.now().unwrap() > later);
    assert_ne!(request(&mut Task::default()), first);
}

#[test]
fn a_request_that_was_turned_away_is_repeated_unless_a_second_try_got_through() {
    let mut task = Task::default();
    task.call("POST a", 429, Retention::Never);
    task.call("POST b", 429, Retention::Never);
    task.call("POST b", 200, Retention::Always);
    task.fail_and_resume();
    assert_eq!([task.call("POST a", 201, Retention::Always), task.call("POST b", 201, Retention::Always)], [201, 200]);
}

#[test]
fn an_unknown_outcome_waits_for_a_decision() {
    let mut task = Task::default();
    let (call, _) = task.start("POST");
    let question = Question::unknown(call, "POST", ReplyForm::Http);
    let key = task.run.idempotency_key(call);
    task.resume();
    assert_eq!(task.start("POST"), (call, CallPlan::Unknown));
    assert_eq!(question.answer(Json::of("yes")).unwrap_err().kind, osier_graph::FailureKind::Input);

    task.answer(&question, r#""fail""#);
    assert!(matches!(task.start("POST").1, CallPlan::Replay { reply: CallReply { value: Err(_), .. }, .. }));
    task.fail_and_resume();
    assert_eq!(task.start("POST").1, CallPlan::Unknown);

    task.answer(&question, r#""retry""#);
    assert_eq!(task.start("POST"), (call, CallPlan::Live));
    assert_eq!(task.run.idempotency_key(call), key);
    task.resume();
    assert_eq!(task.start("POST").1, CallPlan::Unknown);

    task.answer(&question, r#"{"response": {"status": 201, "body": {"id": 7}}}"#);
    let CallPlan::Replay { reply, .. } = task.start("POST").1 else { panic!("the response is not replayed") };
    assert_eq!(reply.value.unwrap().text(), r#"{"status":201,"headers":{},"body":"{\"id\":7}"}"#);
}

#[test]
fn a_resending_that_fails_leaves_the_outcome_unknown() {
    let mut task = Task::default();
    let (call, _) = task.start("POST");
    task.answer(&Question::unknown(call, "POST", ReplyForm::Http), r#""retry""#);
    task.call("POST", 503, Retention::Never);
    task.fail_and_resume();
    assert_eq!(task.start("POST"), (call, CallPlan::Unknown));
}

#[test]
fn a_changed_request_waits_for_a_decision_once() {
    let mut task = Task::default();
    task.call("POST Wednesday", 1, Retention::Always);
    task.resume();
    let (call, CallPlan::Diverged(unmatched, sent)) = task.start("POST Friday") else { panic!("it did not pause") };
    assert_eq!(sent, "POST Wednesday");
    task.answer(&Question::diverged(call, "POST Friday", ReplyForm::Http, unmatched, &sent), r#""retry""#);
    assert_eq!(
        [task.call("POST Friday", 2, Retention::Always), task.call("POST receipt", 3, Retention::Always)],
        [2, 3]
    );
}

#[test]
fn identical_requests_keep_their_own_replies_keys_and_order() {
    let mut task = Task::default();
    let first = task.start("POST").0;
    let second = task.start("POST").0;
    assert_ne!(task.run.idempotency_key(first), task.run.idempotency_key(second));
    task.finish(second, 20, Retention::Always);
    task.finish(first, 10, Retention::Always);
    task.fail_and_resume();
    let replay =
        |order, reply: u64| CallPlan::Replay { order, reply: CallReply::new(Json::of(&reply), Retention::Always) };
    assert_eq!([task.start("POST").1, task.start("POST").1], [replay(2, 10), replay(1, 20)]);
}

#[test]
fn a_sleep_goes_on_from_where_it_was() {
    let mut task = Task::default();
    let hour = Duration::from_secs(3600);
    let (call, _) = task.start("sleep");
    task.stored.extend(task.run.sleep(call, hour).1);
    std::thread::sleep(Duration::from_millis(5));
    task.resume();
    let (until, entries) = task.run.sleep(call, hour);
    let remaining = task.run.time_until(until);
    assert!(entries.is_empty() && (hour / 2..hour - Duration::from_millis(4)).contains(&remaining));
}

#[test]
fn millions_of_readings_take_little_room_and_replay_exactly() {
    let mut live = clock::Clock::default();
    let mut replayed = clock::Clock::default();
    let times: Vec<u64> = (1..2_000_000).map(|n| live.read(|| n * 5000)).collect();
    assert!(live.len() < 12_000);
    replayed.restore(live.unrecorded().to_vec());
    assert!(times.into_iter().all(|time| replayed.read(|| 0) == time));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Each attempt stops at some call, by failing or by crashing. Requests hold the time and random bits.
    #[test]
    fn no_effect_happens_twice(
        program in prop::collection::vec((any::<bool>(), 0..3_u8), 1..10),
        attempts in prop::collection::vec((0..10_usize, any::<bool>()), 0..8),
    ) {
        let mut task = Task::default();
        let mut sent = vec![0; program.len()];
        let mut fresh = 1..;
        for (stop, fails) in attempts.into_iter().chain([(program.len(), false)]) {
            for (at, &(posts, body)) in program.iter().enumerate().take(stop) {
                let stamp = if body == 0 { task.run.now().unwrap() ^ task.run.random().next_u64() } else { body.into() };
                let live = fresh.next().unwrap();
                if posts {
                    sent[at] += usize::from(task.call(&format!("POST {stamp}"), live, Retention::Always) == live);
                } else {
                    task.call(&format!("GET {stamp}"), live, Retention::Never);
                }
            }
            if fails { task.fail_and_resume() } else { task.resume() }
        }
        prop_assert_eq!(sent, program.iter().map(|&(posts, _)| usize::from(posts)).collect::<Vec<_>>());
    }
}

#[test]
fn the_tasks_details_are_kept_only_with_a_call_that_may_depend_on_them() {
    let mut task = Task::default();
    let info = |task: &mut Task, run: &str| task.run.task_info(Json::of(run)).string().unwrap();
    assert_eq!(info(&mut task, "first"), "first");
    assert!(task.stored.is_empty());

    let (call, _) = task.start("GET /a");
    task.finish(call, 1, Retention::Never);
    task.resume();
    assert_eq!(info(&mut task, "second"), "first");

    task.fail_and_resume();
    assert_eq!(info(&mut task, "third"), "third");
    let (call, _) = task.start("POST /b");
    task.finish(call, 2, Retention::Always);
    task.fail_and_resume();
    assert_eq!(info(&mut task, "fourth"), "third");
}
