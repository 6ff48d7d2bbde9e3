//! Misbehaving components beside a healthy thread, in one process.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::time::Instant;

use osier::{CancellationToken, EventKind, FailureKind, Json, Run, Runtime, Status};

use super::cases::{self, Case};
use super::{STATE, STRANGER, component, open};
use crate::support::{PATIENCE, Process, Project, Value, json};

/// The steps in a healthy run.
const STEPS: usize = 5;

/// Writes a graph that starts at the node which `text` names, or else at a healthy loop.
fn write_graph(cases: &[Case], project: &Project, top: &str, config: &str) {
    let mut graph = format!("{STATE}\n{top}\n");
    for Case { name, wasm, settings, .. } in cases {
        wasm.iter().for_each(|wasm| project.write(&format!("{name}.wasm"), wasm));
        let run = if wasm.is_some() { format!("{name}.wasm") } else { format!("stranger.wasm#{name}") };
        // In a debug build the host is slow enough for a flood to run out of cpu first.
        let settings = if settings.is_empty() { "limits.cpu = '5m'" } else { settings };
        graph += &format!(
            r#"[[start]]
               when = "state.text == '{name}'"
               to = "{name}"
               [nodes.{name}]
               run = "{run}"
               reads = []
               writes = ["found", "messages"]
               {config}
               {settings}
               "#
        );
    }
    graph += &format!(
        r#"[[start]]
           to = "healthy"
           [nodes.healthy]
           run = "stranger.wasm#count"
           reads = []
           writes = ["count"]
           route = [{{ when = "state.count % {STEPS} != 0", to = "healthy" }}, {{ to = "end" }}]"#
    );
    project.write("stranger.wasm", &*STRANGER);
    project.write("graph.toml", graph);
}

fn run_of(node: &str) -> Run {
    Run::new(Json::of(&json!({ "text": node, "hidden": ["private"] }))).context(Json::of(&json!({ "user": "private" })))
}

/// Runs the healthy thread on, and returns how many steps it has taken in all.
async fn healthy(runtime: &Runtime) -> usize {
    let thread = runtime.run(run_of("healthy").thread("healthy")).await.unwrap();
    assert_eq!(thread.status, Status::Done, "{:?}", thread.error);
    thread.state.get("count").unwrap().to().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_is_stopped_or_finds_nothing_while_a_healthy_thread_runs() {
    if !is_alone("untrusted::misbehaving::each_is_stopped_or_finds_nothing_while_a_healthy_thread_runs") {
        return;
    }
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (address, udp_port) = (tcp.local_addr().unwrap(), udp.local_addr().unwrap().port());
    let (cases, project) = (cases::all(), Project::empty().with("private.txt", "private"));
    let config = format!(
        "config = {{ url = 'http://{address}/', tcp_port = '{}', udp_port = '{udp_port}', file = '{}' }}",
        address.port(),
        project.path("private.txt").display()
    );
    write_graph(&cases, &project, &format!("models.default = {{ url = 'http://{address}', model = 'm' }}"), &config);
    let runtime = open(&project);
    runtime.build().await.unwrap();

    let mut wrong = Vec::new();
    for (index, Case { name, failure, .. }) in cases.iter().enumerate() {
        let began = Instant::now();
        let (ended, steps) = tokio::join!(runtime.run(run_of(name).thread(*name)), healthy(&runtime));
        println!("{name} took {:.1?}", began.elapsed());
        assert_eq!(steps, STEPS * (index + 1));
        let (error, stored) = (ended.unwrap().error, runtime.state(name).unwrap().state);
        let is_as_expected = match (&error, failure) {
            (Some(error), Some((kind, words))) => {
                (error.kind, error.node.as_deref()) == (*kind, Some(name))
                    && error.message.contains(words)
                    && error.message.len() < 16 << 10
            }
            (error, failure) => error.is_none() && failure.is_none(),
        };
        let found: Value = stored.get("found").unwrap().to().unwrap();
        if !is_as_expected || found != json!([]) {
            wrong.push(format!("{name}: expected {failure:?}, but it found {found} and got {error:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));

    tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    #[cfg(target_os = "linux")]
    {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        let mebibytes = peak.trim().parse::<usize>().unwrap() >> 10;
        println!("{} cases, with a peak of {mebibytes} MiB", cases.len());
        assert!(mebibytes < 768, "the host grew far past the 256 MiB that one guest may have");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn more_spinners_than_processors_starve_no_healthy_thread() {
    let wasm = Some(component("", "(call $emit (call $input)) (loop (br 0))"));
    let project = Project::empty();
    write_graph(
        &[Case { name: "spin", wasm, settings: "limits = { cpu = '1h', timeout = '1h' }", failure: None }],
        &project,
        "",
        "",
    );
    let (runtime, cancel) = (open(&project), CancellationToken::new());
    let mut spinners = Vec::new();
    for _ in 0..8 {
        let (sender, mut events) = osier::events();
        let (runtime, run) = (runtime.clone(), run_of("spin").events(sender.only(EventKind::Custom)));
        let run = run.cancel_on(cancel.clone());
        spinners.push(tokio::spawn(async move { runtime.run(run).await.unwrap() }));
        events.next().await.expect("it has begun to spin");
    }
    assert_eq!(tokio::time::timeout(PATIENCE, healthy(&runtime)).await, Ok(STEPS));
    cancel.cancel();
    for spinner in spinners {
        assert_eq!(spinner.await.unwrap().error.unwrap().kind, FailureKind::Cancelled);
    }
}

/// Whether `test` has this process, and so its memory, to itself. If not, runs it in one that it has.
fn is_alone(test: &str) -> bool {
    const MARK: &str = "OSIER_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let project = Project::empty().with_env(MARK, "1");
    let mut command = project.program(std::env::current_exe().unwrap().to_str().unwrap());
    let outcome = Process::start(command.args(["--exact", test, "--nocapture"])).finish();
    println!("{}", outcome.exits(0).mentions(&["1 passed"]).stdout);
    false
}
