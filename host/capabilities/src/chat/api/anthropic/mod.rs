//! Anthropic's Messages API.

mod decode;
mod encode;
mod schema;

pub use decode::AnthropicDecoder;
pub use encode::encode;
