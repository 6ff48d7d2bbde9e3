//! Checking `[memory.index]`.

use std::sync::Arc;

use super::syntax::{self, Text};
use super::{Checker, GraphError};
use crate::{FieldPath, MemoryIndex};

impl Checker<'_, '_> {
    /// A graph without an index keeps that of the graph around it.
    pub(super) fn set_memory_index(&mut self, memory: syntax::Memory) -> Result<(), GraphError> {
        let Some(syntax::MemoryIndex { model: name, fields, dims }) = memory.index else { return Ok(()) };
        let Some(model) = self.models.get(name.get_ref()) else {
            return Err(self.unknown("model", &name, self.models.keys().map(String::as_str)));
        };
        let parse = |path: &Text| FieldPath::parse(path.get_ref()).map_err(|why| self.error(path.span(), why));
        let fields = match fields {
            Some(fields) => fields.iter().map(parse).collect::<Result<_, _>>()?,
            None => vec![FieldPath::whole()],
        };
        let index =
            MemoryIndex { model_name: name.into_inner(), model: model.clone(), fields, dims: dims.map(Into::into) };
        self.memory_index = Some(Arc::new(index));
        Ok(())
    }
}
