//! The command line.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use osier::Location;

/// Runs state graphs whose nodes are sandboxed WebAssembly components.
#[derive(Parser)]
#[command(name = "osier", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print JSON, for programs
    #[arg(long, global = true)]
    pub json: bool,
    /// A SQLite file, a postgres:// URL or :memory: [default: .osier/osier.db beside the graph file]
    #[arg(long, global = true, value_name = "PATH|URL", env = "OSIER_STORE", hide_env_values = true)]
    #[arg(value_parser = PathBufValueParser::new().map(Location::from))]
    pub store: Option<Location>,
    /// The bound on this process's memory, such as 2GiB [default: its container's limit, or the machine's memory]
    #[arg(long, global = true, value_name = "SIZE", env = "OSIER_MAX_MEMORY")]
    pub max_memory: Option<bytesize::ByteSize>,
    #[command(flatten)]
    pub log: crate::telemetry::LogArgs,
}

const AFTER_HELP: &str = "A JSON argument may also be @FILE, or - for standard input.
Exit status: 0 done or paused, 1 the run failed, 2 the graph, input or call is invalid.";

#[derive(Subcommand)]
pub enum Command {
    /// Start a run
    Run {
        #[command(flatten)]
        graph: GraphArg,
        /// An object of state keys
        #[arg(short, long, value_name = "JSON")]
        input: Option<String>,
        /// Go on from this thread's state [default: a new thread]
        #[arg(short, long)]
        thread: Option<String>,
        /// An object that nodes and routes can read; it is kept for resumes
        #[arg(long, value_name = "JSON")]
        context: Option<String>,
        /// Print each update and event as it happens
        #[arg(long)]
        stream: bool,
        /// Start even though the thread is paused, dropping what it waits for
        #[arg(long)]
        abandon: bool,
    },
    /// Go on after a pause, a failure, Ctrl-C or a crash
    Resume {
        #[command(flatten)]
        at: ThreadArgs,
        /// The answer to a pending question
        #[arg(short, long, value_name = "JSON", allow_hyphen_values = true)]
        answer: Option<String>,
        /// Which question the answer is for, if several are pending
        #[arg(long, value_name = "ID", requires = "answer")]
        interrupt: Option<String>,
        /// Go on from this checkpoint, forking the thread if it is an old one
        #[arg(short, long)]
        checkpoint: Option<String>,
        /// Print each update and event as it happens
        #[arg(long)]
        stream: bool,
    },
    /// Edit a thread's state, through the reducers
    Update {
        #[command(flatten)]
        at: ThreadArgs,
        /// An object of state keys
        #[arg(short, long, value_name = "JSON")]
        delta: String,
        /// Let this node's edges say what runs next, as if it had returned the delta. Also `__start__` or `__end__`
        #[arg(long, value_name = "NODE")]
        as_node: Option<String>,
        /// Have this node run next too. May be repeated
        #[arg(long, value_name = "NODE")]
        goto: Vec<String>,
        /// Edit at this checkpoint, forking the thread if it is an old one
        #[arg(short, long)]
        checkpoint: Option<String>,
    },
    /// Show a thread's state
    State {
        #[command(flatten)]
        at: ThreadArgs,
        /// Show the state as it was at this checkpoint
        #[arg(short, long)]
        checkpoint: Option<String>,
    },
    /// Show a thread's checkpoints, with each node's delta
    History {
        #[command(flatten)]
        at: ThreadArgs,
        /// Include the branches that forks left behind
        #[arg(long)]
        all: bool,
    },
    /// List a graph's threads
    Threads(GraphArg),
    /// Show each write to a key, and what it added, replaced or dropped
    Explain {
        /// A graph file, or a folder with a graph.toml
        graph: PathBuf,
        /// The thread's name
        #[arg(short, long)]
        thread: String,
        /// The state key
        key: String,
    },
    /// Drop old checkpoints and give their space back
    Prune {
        #[command(flatten)]
        graph: GraphArg,
        /// How many checkpoints of each branch stay
        #[arg(long, value_name = "N")]
        keep: usize,
    },
    /// Remove a thread, or all the old ones that are done, and give the space back
    Delete {
        #[command(flatten)]
        graph: GraphArg,
        /// The thread's name
        #[arg(short, long, required_unless_present = "older_than")]
        thread: Option<String>,
        /// Every thread that is done and has not changed for this long, such as 30d
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, conflicts_with = "thread")]
        older_than: Option<std::time::Duration>,
    },
    #[command(flatten)]
    Stores(crate::stores::Stores),
    /// Check a graph and its plugins, and show what each node can read, write and reach
    Check {
        #[command(flatten)]
        graph: GraphArg,
        /// Check the graph file alone
        #[arg(long)]
        no_build: bool,
    },
    /// Write components and a graph file that run where no language toolchain is installed
    Build {
        #[command(flatten)]
        graph: GraphArg,
        /// Where they go [default: dist beside the graph file]
        #[arg(short, long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Print a graph as a Mermaid flowchart
    Draw(GraphArg),
    /// Run one node alone and print its delta
    Call {
        /// A graph file, or a folder with a graph.toml
        graph: PathBuf,
        /// The node's name
        node: String,
        /// An object of state keys, each with its whole value
        #[arg(short, long, value_name = "JSON")]
        state: Option<String>,
        /// What the node sees as ctx.input
        #[arg(short, long, value_name = "JSON", allow_hyphen_values = true)]
        input: Option<String>,
        /// What the node sees as ctx.context
        #[arg(long, value_name = "JSON")]
        context: Option<String>,
    },
    /// Serve graphs over the LangGraph Server API, and as MCP tools at /mcp
    Serve(crate::serve::Serve),
    /// Offer graphs as MCP tools over standard input and output
    Mcp(crate::mcp::Mcp),
    /// Carry out the runs that `serve --temporal` accepts
    Worker(crate::cluster::Work),
    /// Change a node's plugin, or a whole graph's, in a running server, or list its versions
    Swap(crate::swap::Swap),
    #[command(flatten)]
    Setup(crate::setup::Setup),
}

#[derive(Args)]
pub struct GraphArg {
    /// A graph file, or a folder with a graph.toml
    #[arg(default_value = ".")]
    pub graph: PathBuf,
}

#[derive(Args)]
pub struct ThreadArgs {
    #[command(flatten)]
    pub graph: GraphArg,
    /// The thread's name
    #[arg(short, long)]
    pub thread: String,
}
