//! Reading the answers to an approval.

use osier_graph::Json;
use osier_graph::approval::{Action, Approval, Decision, EditableTools};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn approval(calls: usize) -> Approval {
    let action = Action::tool_call("book", "Books.", r#"{"seats": 1, "extra": [1]}"#).unwrap();
    let schema = json!({"properties": {"seats": {"type": "integer"}, "day": {"type": ["string", "null"]}}});
    Approval::new(vec![action; calls], Some(EditableTools::from([("book".to_owned(), schema)])))
}

#[test]
fn edited_text_is_parsed_where_the_schema_or_the_proposal_has_no_text() {
    let args = json!({"seats": "9007199254740993", "day": "12", "extra": "[2]", "note": "3"});
    let mut approval = approval(1);
    approval.answer(&json!({"type": "edit", "edited_action": {"args": args}}).into());
    let arguments = r#"{"seats":9007199254740993,"day":"12","extra":[2],"note":"3"}"#.to_owned();
    assert_eq!(approval.into_decisions(), [Decision::Edit { name: "book".to_owned(), arguments }]);
}

#[test]
fn only_an_object_can_be_asked_about() {
    for (arguments, is_object) in [(" ", true), ("{}", true), ("[]", false), ("{", false), (r#"{"a":1e999}"#, false)] {
        assert_eq!(Action::tool_call("book", "", arguments).is_some(), is_object, "{arguments}");
    }
}

/// Values made of the words that answers have.
fn answers() -> impl Strategy<Value = Value> {
    let leaves = [json!(true), json!(false), json!(null), json!(1), json!("approve"), json!("edit"), json!("no")];
    let fields = ["decisions", "type", "approved", "arguments", "reason", "edited_action", "args", "aproved"];
    prop::sample::select(leaves.to_vec()).prop_recursive(3, 12, 2, move |inner| {
        let entries = prop::collection::vec((prop::sample::select(fields.to_vec()), inner.clone()), 0..3);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), entries.prop_map(Value::from_iter)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_answer_decides_or_brings_a_problem_and_never_approves_without_a_yes(answer in answers()) {
        let mut approval = approval(2);
        approval.answer(&Json::of(&answer));
        let question = approval.question();
        let waiting = question.as_ref().map_or(0, |it| it.get("action_requests").unwrap().listed().len());
        let has_problem = question.is_some_and(|it| it.get("problem").is_some());
        let decisions = approval.into_decisions();
        prop_assert_eq!((decisions.len() + waiting, has_problem), (2, decisions.is_empty()));
        let text = answer.to_string();
        prop_assert!(!decisions.contains(&Decision::Approve) || text.contains("true") || text.contains(r#""approve""#));
    }
}
