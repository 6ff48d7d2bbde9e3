//! The services that `osier init` knows, with the variables and URLs that their LangChain packages and SDKs use.
//!
//! They are all models and searches, so a request whose outcome is unknown can be sent again.

pub struct Provider {
    /// Empty if it needs none.
    pub keys: &'static [&'static str],
    /// Variables that give another address in place of `url`.
    pub url_variables: &'static [&'static str],
    /// `None` if each customer has their own.
    pub url: Option<&'static str>,
    /// Whether some of its clients send the key in the body. No model's may, since it could repeat the key.
    pub has_key_in_body: bool,
}

const fn provider(
    keys: &'static [&'static str],
    url_variables: &'static [&'static str],
    url: Option<&'static str>,
) -> Provider {
    Provider { keys, url_variables, url, has_key_in_body: false }
}

pub const PROVIDERS: [Provider; 15] = [
    provider(&["OPENAI_API_KEY"], &["OPENAI_API_BASE", "OPENAI_BASE_URL"], Some("https://api.openai.com/v1")),
    provider(
        &["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"],
        &["AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_BASE_PATH"],
        None,
    ),
    provider(
        &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        &["ANTHROPIC_API_URL", "ANTHROPIC_BASE_URL"],
        Some("https://api.anthropic.com"),
    ),
    provider(
        &["GOOGLE_API_KEY", "GEMINI_API_KEY"],
        &["GOOGLE_GEMINI_BASE_URL"],
        Some("https://generativelanguage.googleapis.com"),
    ),
    provider(&["DEEPSEEK_API_KEY"], &["DEEPSEEK_API_BASE"], Some("https://api.deepseek.com")),
    provider(&["FIREWORKS_API_KEY"], &["FIREWORKS_API_BASE"], Some("https://api.fireworks.ai/inference/v1")),
    provider(&["GROQ_API_KEY"], &["GROQ_API_BASE", "GROQ_BASE_URL"], Some("https://api.groq.com")),
    provider(&["MISTRAL_API_KEY"], &["MISTRAL_BASE_URL"], Some("https://api.mistral.ai/v1")),
    provider(&["OPENROUTER_API_KEY"], &["OPENROUTER_API_BASE"], Some("https://openrouter.ai/api/v1")),
    provider(&["TOGETHER_API_KEY"], &["TOGETHER_API_BASE"], Some("https://api.together.xyz/v1")),
    provider(&["XAI_API_KEY"], &["XAI_API_BASE"], Some("https://api.x.ai/v1")),
    provider(&[], &["OLLAMA_HOST"], None),
    provider(&["EXA_API_KEY"], &[], Some("https://api.exa.ai")),
    provider(&["LINKUP_API_KEY"], &[], Some("https://api.linkup.so/v1")),
    Provider { has_key_in_body: true, ..provider(&["TAVILY_API_KEY"], &[], Some("https://api.tavily.com")) },
];
