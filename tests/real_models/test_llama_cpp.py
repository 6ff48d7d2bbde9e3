"""Tool calls, structured replies, errors and embeddings from a real server, in each API that it has."""

import json
import os
import subprocess

import pytest

APIS = ["chat", "anthropic", "responses"]

GRAPH = """
start = "a"
state = {{ result = "replace" }}
nodes.a = {{ run = "nodes.js#{function}", allow.models = ["default"] }}
models.default = {{ api = "{api}", url = "{url}", model = "local"{settings} }}
"""

NODES = """
const user = (content) => ({ role: "user", content });
const choice = (...values) => ({ type: "string", enum: values });
const object = (properties) => ({ type: "object", properties, required: Object.keys(properties), additionalProperties: false });

export async function call(_, ctx) {
  const tools = [{ name: "weather", description: "The weather in a city", parameters: object({ city: choice("Paris", "Oslo") }) }];
  // A model this small must be shown how to open a call. llama.cpp's grammar does the rest.
  const messages = [];
  for (const city of ["Oslo", "Paris", "Oslo"]) {
    const id = `example${messages.length}`;
    messages.push(user(`Weather in ${city}?`), { role: "assistant", tool_calls: [{ id, name: "weather", args: { city } }] });
    messages.push({ role: "tool", tool_call_id: id, content: "Rain" }, { role: "assistant", content: "It is raining." });
  }
  messages.push(user("Weather in Paris?"));
  const call = await ctx.chat({ messages, tools, tool_choice: "required", parallel_tool_calls: false });
  messages.push(call, { role: "tool", tool_call_id: call.tool_calls?.[0].id, content: "It is sunny in Paris." });
  return { result: [call, await ctx.chat({ messages, max_tokens: 12 })] };
}

export async function structured(_, ctx) {
  // llama.cpp enforces a schema only in chat completions. In its other APIs the example has to do.
  const schema = object({ capital: choice("Paris", "Oslo") });
  const example = [user("Give the capital of Norway as JSON."), { role: "assistant", content: '{"capital": "Oslo"}' }];
  return { result: await ctx.chat({ messages: [...example, user("Give the capital of France as JSON.")], schema }) };
}

export async function broken(_, ctx) {
  const call = { id: "", type: "function", function: { name: "weather", arguments: '{"city": "Par' } };
  const orphan = { role: "tool", tool_call_id: "gone", content: "?" };
  const messages = [orphan, user("Hi"), { role: "assistant", content: "" }, { role: "assistant", tool_calls: [call, call] }];
  return { result: await ctx.chat({ messages, max_tokens: 3 }) };
}

export const overflow = (_, ctx) =>
  ctx.chat({ messages: [user("tea ".repeat(2000))] }).catch(({ status, code }) => ({ result: [status, code] }));

export const embed = async (_, ctx) =>
  ({ result: await ctx.embed(["The parcel came late.", "Delivery was slow.", "I love green tea."]) });
"""


@pytest.fixture
def run(tmp_path):
    """Runs one function of `NODES`, and gives its result and the text that it streamed."""

    def run(function, url, api="chat", settings=", options = { temperature = 0, max_tokens = 60 }"):
        (tmp_path / "graph.toml").write_text(GRAPH.format(function=function, url=url, api=api, settings=settings))
        (tmp_path / "nodes.js").write_text(NODES)
        command = [os.environ["OSIER_BIN"], "run", tmp_path, "--json", "--stream", "--store", ":memory:"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        assert done.returncode == 0, done.stdout[-1000:] + done.stderr
        *events, last = map(json.loads, done.stdout.splitlines())
        return last["state"]["result"], "".join(event["data"] for event in events if event["event"] == "token")

    return run


@pytest.mark.parametrize("api", APIS)
def test_a_tool_is_called_and_its_result_is_taken(run, chat_server, api):
    (call, answer), streamed = run("call", chat_server, api)
    assert "tool_calls" in call, call
    function = call["tool_calls"][0]["function"]
    assert (call["finish_reason"], function["name"]) == ("tool_calls", "weather")
    assert json.loads(function["arguments"])["city"] in ("Paris", "Oslo")
    assert answer["content"] and streamed == call["content"] + answer["content"]
    assert call["usage"]["input_tokens"] > 0 and 0 < answer["usage"]["output_tokens"] <= 12


@pytest.mark.parametrize("api", APIS)
def test_a_reply_fits_its_schema(run, chat_server, api):
    reply, _ = run("structured", chat_server, api)
    assert json.loads(reply["content"]) == {"capital": "Paris"}


@pytest.mark.parametrize("api", APIS)
def test_a_broken_conversation_is_accepted(run, chat_server, api):
    reply, _ = run("broken", chat_server, api)
    assert reply["usage"]["output_tokens"] > 0


@pytest.mark.parametrize("api", APIS)
def test_a_prompt_that_is_too_long_has_its_code(run, chat_server, api):
    assert run("overflow", chat_server, api)[0] == [400, "context_length_exceeded"]


def test_a_paraphrase_is_embedded_near_its_original(run, embedding_server):
    (late, slow, tea), _ = run("embed", embedding_server, settings="")
    similarity = [sum(a * b for a, b in zip(late, other, strict=True)) for other in (slow, tea)]
    assert len(late) == 384 and similarity[0] > 0.4 and similarity[1] < 0.2
