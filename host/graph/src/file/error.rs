//! An error in a graph file, which points at its line.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode};

use crate::{Failure, FailureKind, suggest};

/// Displays as one line. As a [`Diagnostic`] it also shows the text around the fault.
#[derive(thiserror::Error)]
#[error("{}: {}", .0.place, .0.message)]
pub struct GraphError(Box<Details>);

struct Details {
    place: String,
    message: String,
    help: Option<String>,
    text: NamedSource<Arc<str>>,
    span: Option<Range<usize>>,
}

impl GraphError {
    pub(crate) fn new(
        path: &Path,
        text: &Arc<str>,
        span: Option<Range<usize>>,
        message: String,
        help: Option<String>,
    ) -> Self {
        let line = |span: &Range<usize>| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        let file = path.display().to_string();
        let place = span.as_ref().map_or(file.clone(), |span| format!("{file}:{}", line(span)));
        Self(Box::new(Details { place, message, help, text: NamedSource::new(file, text.clone()), span }))
    }

    pub(super) fn unreadable(path: &Path, error: &io::Error) -> Self {
        let (message, help) = match error.kind() {
            io::ErrorKind::NotFound => (
                "there is no such file".to_owned(),
                Some("name a graph file, or a folder with a graph.toml; `osier new DIR` makes one"),
            ),
            io::ErrorKind::InvalidData => ("it is not UTF-8 text".to_owned(), Some("save it as UTF-8")),
            _ => (format!("cannot be read: {error}"), None),
        };
        Self::new(path, &"".into(), None, message, help.map(str::to_owned))
    }

    /// Rewords serde's list of every valid name as a suggestion of the nearest.
    pub(super) fn from_toml(path: &Path, text: &Arc<str>, error: &toml::de::Error) -> Self {
        let said = error.message();
        let quoted: Vec<&str> = said.split('`').skip(1).step_by(2).collect();
        let unknown =
            [("unknown field", "key"), ("unknown variant", "value")].into_iter().find(|it| said.starts_with(it.0));
        let (message, help) = match (unknown, &quoted[..]) {
            (Some((_, what)), [name, known @ ..]) => {
                (format!("unknown {what} `{name}`"), Some(suggest(name, known.iter().copied())))
            }
            _ => {
                let plain = ["a nonzero u32", "a nonzero u64", "a nonzero usize"];
                let said = plain.iter().fold(said.to_owned(), |said, it| said.replace(it, "a whole number above 0"));
                (said.replace("missing field", "missing key"), error.span().and_then(|span| look_alike(text, span)))
            }
        };
        Self::new(path, text, error.span(), message, help)
    }
}

/// Text that was copied from a page or typed in a word processor has characters that only look like TOML's.
fn look_alike(text: &str, span: Range<usize>) -> Option<String> {
    let line_start = text.get(..span.start)?.rfind('\n').map_or(0, |at| at + 1);
    text.get(line_start..text.ceil_char_boundary(span.end + 1))?.lines().next()?.chars().find_map(|character| {
        match character {
            '\u{a0}' => Some("this line has a no-break space; type an ordinary one".to_owned()),
            '“' | '”' | '‘' | '’' => Some("this line has curly quotes; type straight ones".to_owned()),
            _ => None,
        }
    })
}

impl From<&GraphError> for Failure {
    fn from(error: &GraphError) -> Self {
        match &error.0.help {
            Some(help) => FailureKind::Graph.because(format!("{error}; {help}")),
            None => FailureKind::Graph.because(error),
        }
    }
}

/// Leaves out the file's text, which `?` in a `main` would otherwise print whole.
impl fmt::Debug for GraphError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GraphError").field(&Failure::from(self).message).finish()
    }
}

impl Diagnostic for GraphError {
    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        Some(Box::new(self.0.help.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(&self.0.text)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(LabeledSpan::underline(self.0.span.clone()?))))
    }
}
