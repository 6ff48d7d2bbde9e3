"""Shows a scripted endpoint to its vendor's own SDK.

Standard input is a JSON list of `{api, url, key, bodies}`. For each, this prints a line of what the SDK makes of the
endpoint's stream. It fails if an event does not fit the SDK's types, or if one of `bodies` is not a request by them.
"""

import json
import sys
from collections.abc import Iterator

import anthropic
import openai
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google import genai
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import TypeAdapter

HELLO = [{"role": "user", "content": "hello"}]


def validate(request_type, bodies):
    adapter = TypeAdapter(request_type)
    for body in bodies:
        exhaust(adapter.validate_python(body))


def exhaust(value):
    """Pydantic checks the items of an `Iterable` only as they are read."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | Iterator):
        for item in value:
            exhaust(item)


def chat(url, key, bodies):
    validate(CompletionCreateParamsStreaming, bodies)
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, _strict_response_validation=True)
    with client.chat.completions.stream(model="scripted", messages=HELLO) as stream:
        reply = stream.get_final_completion()
    message = reply.choices[0].message
    calls = [[call.function.name, json.loads(call.function.arguments)] for call in message.tool_calls]
    return message.content, message.reasoning_content, calls, reply.usage.completion_tokens


def responses(url, key, bodies):
    validate(ResponseCreateParamsStreaming, bodies)
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, _strict_response_validation=True)
    with client.responses.stream(model="scripted", input=[{"type": "message", **HELLO[0]}]) as stream:
        reply = stream.get_final_response()
    calls = [[item.name, json.loads(item.arguments)] for item in reply.output if item.type == "function_call"]
    return reply.output_text, reply.output[0].summary[0].text, calls, reply.usage.output_tokens


def messages(url, key, bodies):
    validate(MessageCreateParamsStreaming, bodies)
    client = anthropic.Anthropic(base_url=url, api_key=key, _strict_response_validation=True)
    with client.messages.stream(model="scripted", max_tokens=10, messages=HELLO) as stream:
        reply = stream.get_final_message()
    thinking, text, *calls = reply.content
    return text.text, thinking.thinking, [[call.name, call.input] for call in calls], reply.usage.output_tokens


def gemini(url, key, bodies):
    for body in bodies:
        config = {**body.get("generationConfig", {}), **body}
        config.pop("generationConfig", None)
        for content in config.pop("contents"):
            genai.types.Content.model_validate_json(json.dumps(content))
        genai.types.GenerateContentConfig.model_validate(config)
    client = genai.Client(api_key=key, http_options={"base_url": url, "api_version": "v1"})
    chunks = list(client.models.generate_content_stream(model="scripted", contents="hello"))
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    text = "".join(part.text for part in parts if part.text and not part.thought)
    reasoning = "".join(part.text for part in parts if part.thought)
    calls = [[part.function_call.name, part.function_call.args] for part in parts if part.function_call]
    return text, reasoning, calls, chunks[-1].usage_metadata.candidates_token_count


READERS = {"chat": chat, "responses": responses, "anthropic": messages, "gemini": gemini}

for endpoint in json.load(sys.stdin):
    print(json.dumps(READERS[endpoint.pop("api")](**endpoint)))
