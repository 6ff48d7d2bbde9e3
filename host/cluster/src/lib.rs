//! Dispatch through Temporal.
