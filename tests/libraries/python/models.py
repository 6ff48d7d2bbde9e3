"""Nodes that use the packages with native code. They are in one script, so that they share an interpreter."""

import asyncio
import os
import random
import uuid
from datetime import date

import anthropic
import jsonschema
import openai
import pydantic
import uuid_utils
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

MESSAGES = [{"role": "user", "content": "Hi"}]


def finish(state, ctx, out):
    ctx.emit("finished")
    if state.get("then") == "pause":
        ctx.interrupt("Go on?")
    if state.get("then") == "wait":
        ctx.sleep(1500)
    return {"out": out, "key": os.environ["OPENAI_API_KEY"]}


def emitted(ctx, words):
    text = ""
    for word in filter(None, words):
        ctx.emit(word)
        text += word
    return text


def chat_model(state):
    return ChatOpenAI(model="small", base_url=state["url"] + "/v1")


def openai_call(state, ctx):
    completion = openai.OpenAI(base_url=state["url"] + "/v1").chat.completions.create(model="small", messages=MESSAGES)
    return finish(state, ctx, completion.choices[0].message.content)


def openai_objects(state):
    create = openai.OpenAI(base_url=state["url"] + "/v1").chat.completions.create
    reply = create(model="small", messages=MESSAGES, temperature=0).choices[0].message
    create(model="small", messages=[*MESSAGES, reply])
    create(model="small", messages=iter(MESSAGES))


def embed(state):
    import tiktoken

    model = OpenAIEmbeddings(model="small", base_url=state["url"] + "/v1", check_embedding_ctx_length=False)
    return {"out": [model.embed_query("Hi"), "cl100k_base" in tiktoken.list_encoding_names()]}


def openai_stream(state, ctx):
    client = openai.OpenAI(base_url=state["url"] + "/v1")
    chunks = client.chat.completions.create(model="small", messages=MESSAGES, stream=True)
    return finish(state, ctx, emitted(ctx, (chunk.choices[0].delta.content for chunk in chunks)))


def openai_async(state, ctx):
    async def ask():
        async with openai.AsyncOpenAI(base_url=state["url"] + "/v1") as client:
            return await client.chat.completions.create(model="small", messages=MESSAGES)

    return finish(state, ctx, asyncio.run(ask()).choices[0].message.content)


def anthropic_call(state, ctx):
    message = anthropic.Anthropic(base_url=state["url"]).messages.create(model="small", messages=MESSAGES, max_tokens=9)
    return finish(state, ctx, message.content[0].text)


def anthropic_stream(state, ctx):
    client = anthropic.Anthropic(base_url=state["url"])
    with client.messages.stream(model="small", messages=MESSAGES, max_tokens=9) as stream:
        return finish(state, ctx, emitted(ctx, stream.text_stream))


def langchain_call(state, ctx):
    return finish(state, ctx, chat_model(state).invoke([HumanMessage("Hi")]).content)


def langchain_stream(state, ctx):
    return finish(state, ctx, emitted(ctx, (chunk.content for chunk in chat_model(state).stream("Hi"))))


def langchain_astream(state, ctx):
    async def read():
        return "".join([emitted(ctx, [chunk.content]) async for chunk in chat_model(state).astream("Hi")])

    return finish(state, ctx, asyncio.run(read()))


@tool
def add(a: int, b: int) -> int:
    """Adds two integers."""
    return a + b


def langchain_chain(state):
    chain = ChatPromptTemplate([("user", "Greet {name}")]) | chat_model(state).bind_tools([add])
    return {"out": [chain.batch([{"name": "Ada"}, {"name": "Bo"}]), add.invoke({"a": 1, "b": 2})]}


def inner_graph(state):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph

    graph = StateGraph(dict).add_node("double", lambda inner: {"n": inner["n"] * 2}).add_edge(START, "double")
    compiled = graph.compile(checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    return {"out": [compiled.invoke({"n": 2}, config), asyncio.run(compiled.ainvoke({"n": 3}, config))]}


class Order(pydantic.BaseModel):
    id: uuid.UUID
    due: date
    count: pydantic.PositiveInt


def validate(state):
    try:
        Order(id=uuid.UUID(int=1), due="soon", count=0)
    except pydantic.ValidationError as error:
        problems = [problem["loc"][0] for problem in error.errors()]
    schema = jsonschema.Draft202012Validator({"$defs": {"n": {"type": "integer"}}, "items": {"$ref": "#/$defs/n"}})
    violations = [violation.message for violation in schema.iter_errors([1, "two"])]
    return {"out": [Order(id=uuid.UUID(int=1), due="2030-01-02", count="3"), problems, violations]}


def c_extensions(state):
    import regex
    import xxhash

    return {"out": [xxhash.xxh3_128_hexdigest(b"osier" * 100), regex.findall(r"\p{Lu}\p{Ll}+", "Zoë and Émile")]}


def ids(state, ctx):
    drawn = [str(uuid_utils.uuid4()), str(uuid_utils.uuid7())[-12:], str(uuid.uuid4()), random.random()]
    ctx.interrupt(drawn)
    return {"out": drawn}


def late_imports(state):
    import sys

    before = set(sys.modules)
    chat_model(state).invoke("Hi")
    openai.OpenAI(base_url=state["url"] + "/v1").chat.completions.create(model="small", messages=MESSAGES)
    anthropic.Anthropic(base_url=state["url"]).messages.create(model="small", messages=MESSAGES, max_tokens=9)
    from langchain_core.output_parsers import JsonOutputParser

    return {"out": [sorted(set(sys.modules) - before), JsonOutputParser().parse("[1]")]}
