//! A running `osier serve`, and requests to it.

use reqwest::Method;
use reqwest::blocking::Client;

use super::{PATIENCE, Process, Project, Value, text};

pub const API_KEY: &str = "a key for tests";

/// The server is killed when this is dropped.
pub struct Served {
    pub process: Process,
    pub url: String,
    client: Client,
}

impl Project {
    /// Starts `osier serve ARGS` on a free port, and waits until it listens.
    #[track_caller]
    pub fn serve(&self, args: &[&str]) -> Served {
        let mut command = self.command(&["serve", "--json", "--port", "0"]);
        let mut process = Process::start(command.args(args).env("OSIER_API_KEY", API_KEY));
        let Some(line) = process.line() else { panic!("the server did not start\n{}", process.finish()) };
        let started: Value = serde_json::from_str(&line).unwrap();
        #[expect(deprecated, reason = "ring is the provider that the host is built with")]
        let _already_installed = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
        assert!(started["url"].is_string(), "the server did not start: {started}");
        Served { process, url: text(&started["url"]).to_owned(), client }
    }
}

impl Served {
    /// Returns the status and the body, which is `null` if it is empty. A `body` of `null` is not sent.
    #[track_caller]
    pub fn try_request(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let method: Method = method.parse().unwrap();
        let mut request = self.client.request(method, format!("{}{path}", self.url)).header("x-api-key", API_KEY);
        if !body.is_null() {
            request = request.json(body);
        }
        let response = request.send().unwrap();
        let status = response.status().as_u16();
        let body = response.text().unwrap();
        (status, if body.is_empty() { Value::Null } else { serde_json::from_str(&body).unwrap() })
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, reply) = self.try_request(method, path, body);
        assert!(status < 300, "{method} {path} was answered with {status}: {reply}");
        reply
    }

    /// The data of each event of a run that has no thread.
    #[track_caller]
    pub fn stream(&self, body: &Value) -> Vec<Value> {
        let request = self.client.post(format!("{}/runs/stream", self.url)).header("x-api-key", API_KEY).json(body);
        let events = request.send().unwrap().error_for_status().unwrap().text().unwrap();
        events.lines().filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data:")?).unwrap())).collect()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, &Value::Null)
    }
}
