//! OpenAI's Responses API, used without state: the provider is asked to store nothing.

mod decode;
mod encode;

pub use decode::ResponsesDecoder;
pub use encode::encode;
