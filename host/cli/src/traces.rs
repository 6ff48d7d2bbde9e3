//! Traces are started by `main`. This goes once `serve` no longer calls it.

pub struct Traces;

impl Traces {
    pub fn start() -> Result<Self, osier::Failure> {
        Ok(Self)
    }
}
