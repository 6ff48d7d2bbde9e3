//! Checking `trusted`.

use super::forms::Spanned;
use super::syntax::Text;
use super::{Checker, GraphError};
use crate::{Function, Source};

impl Checker<'_, '_> {
    /// The function that `run` names, with the trust that the graph file states, or else with that of its kind of source.
    pub(super) fn function_with_trust(
        &self,
        run: &Text,
        stated: Option<&Spanned<bool>>,
    ) -> Result<Function, GraphError> {
        let function = self.function(run)?;
        let Some(stated) = stated.filter(|stated| *stated.get_ref() != function.trusted) else { return Ok(function) };
        if *stated.get_ref() {
            let message = format!("`{}` cannot be trusted", run.get_ref());
            let help = "remove `trusted`, and grant what it needs with `reads`, `writes` and `allow`";
            return Err(self.advise(stated.span(), message, help));
        }
        match function.source {
            // Whether the file exists is left to the build, which follows no link to find out.
            Source::JavaScript(file) | Source::Python(file) => {
                Ok(Function { source: Source::UntrustedScript(file), trusted: false, missing: None, ..function })
            }
            Source::Cargo(_) => {
                let message = "a Cargo project cannot be untrusted, since its build runs outside the sandbox";
                Err(self.advise(stated.span(), message, "have its author build it, and name the `.wasm` file"))
            }
            _ => Ok(Function { trusted: false, ..function }),
        }
    }
}
