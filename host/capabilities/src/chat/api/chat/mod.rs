//! OpenAI's chat completions API, as OpenAI and the many servers that imitate it speak it.

mod decode;
mod encode;
mod tool_calls;

pub use decode::ChatDecoder;
pub use encode::encode;
