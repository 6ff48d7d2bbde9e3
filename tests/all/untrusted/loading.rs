//! Components that must be turned away before they run.

use osier::{Json, Run, Status};

use super::{component, open, prebuilt};
use crate::support::assert_mentions;

fn unfit() -> [(Vec<u8>, &'static [&'static str]); 2] {
    let newer = r#"(component (import "osier:node/host@0.2.0" (instance)))"#;
    [
        (wat::parse_str(newer).unwrap(), &["built for osier:node@0.2.0", "needs osier:node@0.1"]),
        (wat::parse_str("(module)").unwrap(), &["is a core WebAssembly module", "a component is needed"]),
    ]
}

#[test]
fn another_contract_or_a_core_module_is_refused_by_name() {
    for (wasm, words) in unfit() {
        prebuilt(&wasm, "").run("{}").refused("graph", words);
    }
}

#[tokio::test]
async fn the_old_plugin_serves_on_after_such_a_swap() {
    let project = prebuilt(&component("", ""), "");
    let runtime = open(&project);
    for (wasm, words) in unfit() {
        let Err(error) = runtime.swap("a", &wasm).await else { panic!("it was taken") };
        assert_mentions(&error.failure().message, words);
        assert_eq!(runtime.run(Run::new(Json::empty_object())).await.unwrap().status, Status::Done);
    }
}

#[test]
fn more_than_an_instance_may_have_is_refused() {
    for fields in ["(memory 1)".repeat(9), "(table 100001 funcref)".to_owned()] {
        prebuilt(&component(&fields, ""), "").run("{}").refused("graph", &["does not fit the sandbox's limits"]);
    }
}

#[cfg(target_os = "linux")]
mod compiler {
    use std::process::Stdio;

    use osier::{Options, Runtime};

    use super::*;
    use crate::support::{Process, Project, eventually};

    #[test]
    fn it_limits_its_own_memory_before_it_reads_a_component() {
        let project = Project::empty();
        let worker = Process::start(project.command(&["compile-worker"]).stdin(Stdio::piped()));
        eventually("its memory is limited to 4 GiB", || {
            let limits = std::fs::read_to_string(format!("/proc/{}/limits", worker.id())).unwrap();
            limits.lines().any(|line| line.starts_with("Max data size") && line.contains(" 4294967296 "))
        });
        worker.finish().exits(1);
    }

    #[tokio::test]
    async fn with_default_options_the_library_compiles_in_a_child() {
        let project = prebuilt(&component("", ""), "");
        let options = Options { cache_dir: Some(project.path("cache")), ..Options::default() };
        let runtime = Runtime::open_with(project.root(), options).unwrap();
        assert_eq!(runtime.run(Run::new(Json::empty_object())).await.unwrap().status, Status::Done);

        let slow = component("", &"(loop)".repeat(100_000));
        let parent = format!("PPid:\t{}\n", std::process::id());
        let is_worker = |process: std::fs::DirEntry| {
            let read = |file| std::fs::read_to_string(process.path().join(file)).unwrap_or_default();
            read("status").contains(&parent)
                && read("cmdline").starts_with("/proc/self/exe\0compile-worker")
                && read("limits").contains(" 4294967296 ")
        };
        let has_worker = || std::fs::read_dir("/proc").unwrap().flatten().any(is_worker);
        let worker_appears = async {
            while !has_worker() {
                tokio::time::sleep(std::time::Duration::from_millis(2)).await;
            }
        };
        // Dropping the swap kills the worker.
        tokio::select! {
            _ = runtime.swap("a", &slow) => panic!("it compiled, and no worker was seen"),
            () = worker_appears => {}
        }
    }

    /// The real compiler, started under a lower limit so that the test is quick.
    #[tokio::test]
    async fn running_out_of_memory_ends_only_the_compiler() {
        let project = prebuilt(&component("", ""), "");
        let script = format!(
            "#!/bin/sh\nulimit -d 131072\nexport RAYON_NUM_THREADS=1\nexec '{}' \"$@\"",
            env!("CARGO_BIN_EXE_osier")
        );
        // A file that this process wrote could still be open in another test's fork, and so refuse to run.
        let write = ["-c", r#"printf %s "$0" > compiler && chmod +x compiler"#, &script];
        Process::start(project.program("sh").args(write)).finish().exits(0);
        let (compiler, cache_dir) = (Some(project.path("compiler")), Some(project.path("cache")));
        let runtime =
            Runtime::open_with(project.root(), Options { compiler, cache_dir, ..Options::default() }).unwrap();
        runtime.build().await.unwrap();

        let Err(error) = runtime.swap("a", &component("", &"(loop)".repeat(100_000))).await else {
            panic!("it compiled")
        };
        assert_mentions(&error.failure().message, &["compiling the plugin was stopped", "memory limit"]);
        assert_eq!(runtime.run(Run::new(Json::empty_object())).await.unwrap().status, Status::Done);
    }
}
