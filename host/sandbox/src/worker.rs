//! A child process for work on untrusted input that cannot be bounded in any other way.
//!
//! A crafted component can make the compiler hang or exhaust memory, and a crafted JSON Schema can do
//! the same to the validator. Each job therefore runs in a process of its own, under limits on time
//! and memory. Its input goes to standard input, and its result comes back on standard output.
//!
//! By default the child is this very executable. A constructor that runs before `main` sees
//! [`JOB_VARIABLE`], does the job and exits, so a program that embeds Osier needs no set-up.

use std::ffi::c_void;
use std::io::{self, Read as _, Write as _};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use osier_graph::state::Schema;
use osier_graph::{Failure, FailureKind, Json};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::engine;
use crate::limits::{MIB, size};
use crate::text::{clip, escape_invalid_utf8};

const JOB_VARIABLE: &str = "OSIER_WORKER_JOB";
/// The only variables that a worker inherits: those needed to find the program and its libraries.
const INHERITED_VARIABLES: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH"];
/// How much of a worker's standard error is kept.
const ERROR_BYTES: u64 = 64 << 10;

const COMPILE: WorkerJob = WorkerJob {
    name: "compile",
    activity: "compiling the plugin",
    run: engine::precompile,
    time: Duration::from_secs(180),
    cpu_seconds: 1800,
    memory_bytes: 4096 * MIB,
    output_bytes: 1024 * MIB,
};

const CHECK_SCHEMA: WorkerJob = WorkerJob {
    name: "check-schema",
    activity: "checking the reply against its `schema`",
    run: schema_violation,
    time: Duration::from_secs(30),
    cpu_seconds: 10,
    memory_bytes: 2048 * MIB,
    output_bytes: MIB,
};

/// Many tasks can finish a model call at once, and each check is a process.
static SCHEMA_CHECKS: Semaphore = Semaphore::const_new(4);
static CONSTRUCTOR_RAN: AtomicBool = AtomicBool::new(false);

struct WorkerJob {
    /// The value of [`JOB_VARIABLE`].
    name: &'static str,
    /// Names the job in error messages.
    activity: &'static str,
    run: fn(&[u8]) -> wasmtime::Result<Vec<u8>>,
    time: Duration,
    /// Also ends a worker whose parent has died, and so no longer enforces `time`.
    cpu_seconds: u64,
    memory_bytes: usize,
    output_bytes: usize,
}

enum WorkerError {
    /// The worker could not be started, or its output could not be written.
    Io(String),
    /// It passed a limit.
    Limit(String),
    /// It rejected its input, with this message.
    Rejected(String),
}

/// Starts worker processes.
#[derive(Clone, Debug, Default)]
pub struct ChildWorker {
    /// `None` stands for this executable.
    program: Option<PathBuf>,
}

impl ChildWorker {
    pub(crate) fn new(program: Option<PathBuf>) -> Self {
        Self { program }
    }

    /// Compiles `wasm`, and writes the native code to `output`.
    pub(crate) async fn compile(&self, wasm: Vec<u8>, output: impl AsyncWrite + Unpin) -> Result<(), Failure> {
        self.run(&COMPILE, wasm, output).await.map_err(|error| match error {
            WorkerError::Io(message) | WorkerError::Limit(message) => FailureKind::Graph.because(message),
            WorkerError::Rejected(why) => {
                FailureKind::Graph.because(format_args!("the plugin is not a valid component: {why}"))
            }
        })
    }

    /// Returns how `value` violates a JSON Schema that a node supplied, or `None` if it conforms.
    pub async fn check_schema(&self, schema: &Json, value: &Json) -> Result<Option<String>, Failure> {
        let _permit = SCHEMA_CHECKS.acquire().await;
        let input = Json::of(&(schema, value)).text().as_bytes().to_vec();
        let mut violation = Vec::new();
        match self.run(&CHECK_SCHEMA, input, &mut violation).await {
            Ok(()) if violation.is_empty() => Ok(None),
            Ok(()) => Ok(Some(escape_invalid_utf8(&violation))),
            Err(WorkerError::Io(message)) => Err(FailureKind::Node.because(message)),
            Err(WorkerError::Limit(message)) => Err(FailureKind::Limit.because(message)),
            Err(WorkerError::Rejected(why)) => {
                Err(FailureKind::Node.because(format_args!("the request's `schema` is not a valid JSON Schema: {why}")))
            }
        }
    }

    async fn run(&self, job: &WorkerJob, input: Vec<u8>, output: impl AsyncWrite + Unpin) -> Result<(), WorkerError> {
        let program = match &self.program {
            Some(program) => program.clone(),
            None => own_executable().map_err(|why| {
                let advice = "set `Options::compiler` to an installed `osier`";
                WorkerError::Io(format!("{} needs a child process, but {why}; {advice}", job.activity))
            })?,
        };
        let mut command = Command::new(program);
        command.arg("compile-worker").env_clear().env(JOB_VARIABLE, job.name);
        for name in INHERITED_VARIABLES {
            if let Some(value) = std::env::var_os(name) {
                command.env(name, value);
            }
        }
        supervise(&mut command, job, input, output).await
    }
}

/// Runs `command` under the job's limits on time and output. The child limits its own memory.
async fn supervise(
    command: &mut Command,
    job: &WorkerJob,
    input: Vec<u8>,
    mut output: impl AsyncWrite + Unpin,
) -> Result<(), WorkerError> {
    let activity = job.activity;
    let program = command.as_std().get_program().to_owned();
    let broken = |error: io::Error| WorkerError::Io(format!("{activity} in {} failed: {error}", program.display()));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(broken)?;
    let mut stdin = child.stdin.take().expect("standard input is piped");
    let stdout = child.stdout.take().expect("standard output is piped");
    let mut stderr = child.stderr.take().expect("standard error is piped");

    let write_input = async move {
        if let Err(error) = stdin.write_all(&input).await {
            // The exit status will say why.
            tracing::debug!(%error, "a worker stopped reading its input");
        }
        Ok(())
    };
    let read_output = async {
        let limit = job.output_bytes as u64;
        if tokio::io::copy(&mut stdout.take(limit + 1), &mut output).await.map_err(broken)? > limit {
            return Err(WorkerError::Limit(format!(
                "{activity} passed the output limit of {}",
                size(job.output_bytes)
            )));
        }
        Ok(())
    };
    let read_errors = async {
        let mut errors = Vec::new();
        (&mut stderr).take(ERROR_BYTES).read_to_end(&mut errors).await.map_err(broken)?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await.map_err(broken)?;
        Ok(errors)
    };
    let exit = async { child.wait().await.map_err(broken) };
    let finished =
        tokio::time::timeout(job.time, async { tokio::try_join!(write_input, read_output, read_errors, exit) });
    let Ok(finished) = finished.await else {
        return Err(WorkerError::Limit(format!("{activity} passed the time limit of {:?}", job.time)));
    };
    let ((), (), errors, status) = finished?;
    match status.code() {
        Some(0) => Ok(()),
        Some(_) => Err(WorkerError::Rejected(clip(escape_invalid_utf8(&errors).trim(), 1000).into_owned())),
        None => Err(WorkerError::Limit(format!(
            "{activity} was stopped ({status}), most likely at the memory limit of {} or the cpu limit of {}s",
            size(job.memory_bytes),
            job.cpu_seconds
        ))),
    }
}

/// The path that starts this executable again, if doing so would run the constructor below.
fn own_executable() -> Result<PathBuf, String> {
    if !CONSTRUCTOR_RAN.load(Relaxed) || !is_in_main_executable(own_executable as *const c_void) {
        return Err("Osier is loaded as a shared library, so this program cannot be that process".to_owned());
    }
    // This link still works after an upgrade has replaced or deleted the file.
    let link = PathBuf::from("/proc/self/exe");
    if link.exists() {
        return Ok(link);
    }
    std::env::current_exe().map_err(|error| format!("this program's file cannot be found: {error}"))
}

#[expect(unsafe_code, reason = "only the dynamic loader knows which file an address belongs to")]
fn is_in_main_executable(address: *const c_void) -> bool {
    #[cfg(target_vendor = "apple")]
    let in_executable = {
        unsafe extern "C" {
            safe fn _dyld_get_image_header(index: u32) -> *const c_void;
        }
        _dyld_get_image_header(0)
    };
    #[cfg(not(target_vendor = "apple"))]
    // SAFETY: `getauxval` has no preconditions.
    let in_executable = unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void;

    // In a static executable there is no loader to ask, and both answers are `None`.
    let file_base = |address| {
        let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` does not dereference the address, and fills in `info` when it returns non-zero.
        unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
    };
    file_base(address) == file_base(in_executable)
}

/// Turns the process into a worker, before `main`, if it was started as one.
#[ctor::ctor(unsafe)]
fn run_job_before_main() {
    CONSTRUCTOR_RAN.store(true, Relaxed);
    let Some(name) = std::env::var_os(JOB_VARIABLE) else { return };
    let succeeded = match [COMPILE, CHECK_SCHEMA].iter().find(|job| name == job.name) {
        // A panic may not unwind out of a constructor. Its message has gone to standard error.
        Some(job) => std::panic::catch_unwind(|| run_job(job)).unwrap_or(false),
        None => {
            eprintln!("{JOB_VARIABLE} names no job of this version of Osier");
            false
        }
    };
    std::process::exit(i32::from(!succeeded));
}

/// The whole `main` of a program that [`Options::compiler`](crate::Options::compiler) names.
pub fn compile_worker() -> ExitCode {
    if run_job(&COMPILE) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The worker's side of a job. Returns whether it succeeded.
fn run_job(job: &WorkerJob) -> bool {
    let work = || -> wasmtime::Result<()> {
        lower_limit(Resource::Core, 0)?;
        lower_limit(Resource::Cpu, job.cpu_seconds)?;
        // Only Linux counts mapped memory against this limit.
        if cfg!(target_os = "linux") {
            lower_limit(Resource::Data, job.memory_bytes as u64)?;
        }
        let mut input = Vec::new();
        io::stdin().read_to_end(&mut input)?;
        let mut output = io::stdout().lock();
        output.write_all(&(job.run)(&input)?)?;
        Ok(output.flush()?)
    };
    work().inspect_err(|error| eprintln!("{error:#}")).is_ok()
}

fn lower_limit(resource: Resource, limit: u64) -> io::Result<()> {
    let limit = Some(getrlimit(resource).current.map_or(limit, |current| current.min(limit)));
    Ok(setrlimit(resource, Rlimit { current: limit, maximum: limit })?)
}

/// Takes `[schema, value]`. The output is empty if the value conforms.
fn schema_violation(input: &[u8]) -> wasmtime::Result<Vec<u8>> {
    let (schema, value): (serde_json::Value, Json) = serde_json::from_slice(input)?;
    let schema = Schema::new(schema).map_err(wasmtime::Error::msg)?;
    let violation = schema.check(&value).err().unwrap_or_default();
    Ok(clip(&violation, 1000).as_bytes().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn limit_passed_by(command: &mut Command, job: &WorkerJob) -> String {
        match supervise(command, job, vec![0; MIB], tokio::io::sink()).await {
            Err(WorkerError::Limit(message)) => message,
            _ => panic!("no limit was passed"),
        }
    }

    #[tokio::test]
    async fn a_compiler_that_hangs_is_stopped() {
        let job = WorkerJob { time: Duration::from_millis(100), ..COMPILE };
        let message = limit_passed_by(Command::new("sleep").arg("600"), &job).await;
        assert_eq!(message, "compiling the plugin passed the time limit of 100ms");
    }

    #[tokio::test]
    async fn a_compiler_that_writes_without_end_is_stopped() {
        let message = limit_passed_by(&mut Command::new("yes"), &WorkerJob { output_bytes: MIB, ..COMPILE }).await;
        assert_eq!(message, "compiling the plugin passed the output limit of 1 MiB");
    }

    #[test]
    #[cfg(not(target_feature = "crt-static"))]
    fn code_in_a_shared_library_is_told_from_code_in_the_executable() {
        assert!(own_executable().is_ok());
        assert!(!is_in_main_executable(libc::getpid as *const c_void));
    }
}
