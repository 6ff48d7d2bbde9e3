//! `std:python` and `std:javascript`: nodes that run a program which nobody has vetted.
//!
//! The program shares an instance with the plugin that runs it, and can replace any of it. So the plugin is untrusted,
//! and the host makes the node's result from what the instance logged and returned.

mod description;
mod function;
mod result;
mod types;

pub(crate) use description::{Reach, arguments_schema, describe_tool};
pub use function::ToolFunction;
pub use result::ProgramResult;
use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    JavaScript,
}

impl Language {
    /// The `run` of such a node, and also the name of its plugin's function.
    pub fn node_name(self) -> &'static str {
        match self {
            Self::Python => "std:python",
            Self::JavaScript => "std:javascript",
        }
    }

    /// The language of the node with this `run`. `osier build` writes that as `FILE.wasm#std:python`.
    pub(crate) fn of(run: &str) -> Option<Self> {
        let function = run.rsplit('#').next();
        [Self::Python, Self::JavaScript].into_iter().find(|language| function == Some(language.node_name()))
    }
}

/// The plugin that runs programs in one language.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Runner {
    pub language: Language,
    /// Python requirements, such as `tabulate==0.9.0`.
    pub packages: Vec<String>,
}

/// What the host needs of such a node's `config`.
#[derive(Debug)]
pub struct CodeSettings {
    /// The key that gets the result.
    pub to: Option<Name>,
    /// The most bytes that are kept of the output and of the error, and that a model is shown of the value.
    pub max_output: usize,
}
