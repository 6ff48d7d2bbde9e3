//! Google's Gemini API.

mod decode;
mod encode;

pub use decode::GeminiDecoder;
pub use encode::{FOREIGN_SIGNATURE, encode};
