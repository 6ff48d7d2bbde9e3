//! Runs that are rolled back wherever they stop, and the stored rows that must then be as they were.

use std::sync::Arc;

use osier::{Resume, Run, RunOptions, RunRecorder, Runtime, ThreadState, Update};
use osier_store::{Op, QueuedRun, RunOp, RunOutcome, Stage, Store, Thread, ThreadBefore};

use super::{Database, Project, json, postgres};

/// A first step in which one task finishes, a subgraph both finishes and asks, and a task does so through nested calls.
/// On the eager schedule a second subgraph runs ahead meanwhile.
pub fn siblings(schedule: &str) -> Project {
    let graph = r#"start = ["fast", "ask", "child"]
           state = { log = "append", answers = "append", inner = "append" }
           [nodes]
           fast = { writes = ["log"], next = "ahead" }
           ask = { writes = ["answers"], calls = ["relay"], next = "last" }
           relay.calls = ["asker"]
           asker.run = "child.toml"
           child = { run = "child.toml", writes = ["inner"], next = "last" }
           ahead = { run = "ahead.toml", writes = ["log"] }
           last = { writes = ["answers"] }"#;
    Project::new(
        &format!("schedule = '{schedule}'\n{graph}"),
        r#"export const fast = () => ({ log: [crypto.randomUUID()] });
           export const ask = async (_, ctx) => (await ctx.sleep(15), { answers: (await ctx.call("relay")).inner });
           export const relay = (_, ctx) => ctx.call("asker");
           export const quick = () => ({ inner: [crypto.randomUUID()] });
           export const probe = (_, ctx) => ({ inner: [ctx.interrupt("inner?")] });
           export const last = (state) => ({ answers: [state.log.length] });"#,
    )
    .with_graph("child.toml", "start = ['quick', 'probe']\nstate.inner = 'append'\nnodes = { quick = {}, probe = {} }")
    .with_graph("ahead.toml", "start = 'fast'\nstate.log = 'append'\nnodes.fast = {}")
}

/// Something to do to the thread `t` of [`siblings`].
#[derive(Clone, Debug)]
pub enum Action {
    Start,
    /// Resumes with answers to this many of the pending questions.
    Answer(usize),
    /// Edits the state, and then does as `Answer`.
    Edit(usize),
    Fork(String),
}

/// Records a run as a server's queue does.
pub struct Recorder {
    pub run: Arc<QueuedRun>,
    rolls_back_with_end: bool,
}

impl Action {
    pub async fn perform(
        &self,
        runtime: &Runtime,
        recorder: Option<&Arc<Recorder>>,
    ) -> Result<ThreadState, osier::Error> {
        let recorder = recorder.map(|recorder| recorder.clone() as Arc<dyn RunRecorder>);
        let options = RunOptions { recorder: recorder.clone(), ..RunOptions::default() };
        let mut resume = Resume::new("t").options(options.clone());
        match self {
            Self::Start => return runtime.run(Run::new(json!({})).thread("t").abandon(true).options(options)).await,
            Self::Fork(checkpoint) => resume = resume.checkpoint(checkpoint),
            Self::Answer(count) | Self::Edit(count) => {
                if matches!(self, Self::Edit(_)) {
                    let mut update = Update::new("t", json!({ "log": ["edit"], "inner": ["edit"] }));
                    if let Some(recorder) = recorder {
                        update = update.recorder(recorder);
                    }
                    runtime.update(update).await?;
                }
                for question in runtime.state("t")?.interrupts.iter().take(*count) {
                    resume = resume.answer_to(&question.id, json!("yes"));
                }
            }
        }
        runtime.resume(resume).await
    }
}

impl Recorder {
    /// A lone server rolls a run back in the commit that ends it, and a worker in a later one.
    pub fn new(runtime: &Runtime, rolls_back_with_end: bool) -> Arc<Self> {
        let run = QueuedRun {
            id: format!("{:x}", rand::random::<u64>()),
            thread: "t".to_owned(),
            graph: runtime.graph().name.clone(),
            is_temporary: false,
            created: 0,
            position: None,
            attempt: None,
            user: None,
            not_before: None,
            webhook: None,
        };
        Arc::new(Self { run: Arc::new(run), rolls_back_with_end })
    }

    /// For a worker's attempt at the run `r`.
    pub fn for_attempt(runtime: &Runtime, attempt: i64) -> Arc<Self> {
        let run = QueuedRun { id: "r".to_owned(), attempt: Some(attempt), ..(*Self::new(runtime, false).run).clone() };
        Arc::new(Self { run: Arc::new(run), rolls_back_with_end: false })
    }

    pub async fn roll_back(&self, store: &Store) -> Result<(), osier::Failure> {
        store.commit(vec![self.roll_back_op()]).await
    }

    fn roll_back_op(&self) -> Op {
        RunOp::Close { run: self.run.clone(), roll_back: true, result: None }.into()
    }
}

impl RunRecorder for Recorder {
    fn run_id(&self) -> &str {
        &self.run.id
    }

    fn begin(&self, thread: &Thread, stage: Stage) -> Option<Op> {
        let before = Box::new(ThreadBefore::of(thread));
        Some(RunOp::Begin { run: self.run.clone(), request: Some(json!({}).into()), stage, before }.into())
    }

    fn end(&self, outcome: RunOutcome) -> Vec<Op> {
        let mut ops = vec![RunOp::End { run: self.run.clone(), outcome }.into()];
        if self.rolls_back_with_end {
            ops.push(self.roll_back_op());
        }
        ops
    }
}

/// All that is stored of a project's threads, but for the counters that only go up. Notes are in their scope's order.
pub fn stored_rows(project: &Project) -> Vec<String> {
    let sql = "SELECT line FROM (
        SELECT 1 AS kind, 0 AS major, 0 AS minor, head || ' ' || status || ' ' || updated || ' ' || coalesce(stop, '') AS line
            FROM threads
        UNION ALL SELECT 2, 0, id, 'checkpoint ' || coalesce(parent, 0) || ' ' || leg || ' ' || turn || ' ' || body FROM checkpoints
        UNION ALL SELECT 3, leg, seq, 'note ' || leg || ' ' || turn || ' ' || slot || ' ' || is_result || ' ' || body FROM notes
        UNION ALL SELECT 4, 0, id, 'snapshot ' || body FROM snapshots
        UNION ALL SELECT 5, 0, 0, 'uses ' || count(*) FROM uses
        UNION ALL SELECT 6, 0, 0, 'runs ' || count(*) FROM runs
        UNION ALL SELECT 7, 0, 0, 'saved notes ' || count(*) FROM deleted_notes
        UNION ALL SELECT 8, 0, 0, 'saved checkpoints ' || count(*) FROM deleted_checkpoints
    ) lines ORDER BY kind, major, minor";
    match &*project.database {
        Database::Sqlite(file) => {
            let connection = rusqlite::Connection::open(file).unwrap();
            let mut query = connection.prepare(sql).unwrap();
            query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
        }
        database @ Database::Postgres { server, .. } => {
            let url = database.url().unwrap();
            let args = ["psql", "--dbname", &url, "-Atq", "-c", "SET search_path = osier", "-c", sql];
            postgres("client", server, &args).lines().map(str::to_owned).collect()
        }
    }
}
