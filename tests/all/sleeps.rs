//! Long sleeps outside a server, where a run waits for them.

use std::time::{Duration, Instant};

use crate::support::*;

/// The two sleeps overlap although only one task may run at a time.
#[test]
fn a_long_sleep_holds_no_place_and_does_not_count_against_the_timeout() {
    let project = Project::new(
        r#"start = ["nap", "caller"]
           max_concurrency = 1
           state.log = "append"
           nodes.nap.limits.timeout = "3s"
           nodes.caller = { calls = ["child"], limits.timeout = "3s" }
           nodes.child.limits.timeout = "3s""#,
        r#"const slept = async (ctx) => {
             const began = Date.now();
             await ctx.sleep(5000);
             return [began, Date.now()];
           };
           export const nap = async (_, ctx) => ({ log: [await slept(ctx)] });
           export const child = (_, ctx) => slept(ctx);
           export const caller = async (_, ctx) => ({ log: [await ctx.call("child")] });"#,
    );
    let began = Instant::now();
    let times: Vec<(u64, u64)> = serde_json::from_value(project.run(json!({})).done()["log"].clone()).unwrap();
    assert!(began.elapsed() >= Duration::from_secs(5));
    let [(first_began, first_woke), (second_began, second_woke)] = times[..] else { panic!("{times:?}") };
    assert!(first_woke - first_began >= 5000 && second_woke - second_began >= 5000, "{times:?}");
    assert!(first_began.max(second_began) < first_woke.min(second_woke), "they did not overlap: {times:?}");
}
