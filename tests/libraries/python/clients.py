"""Nodes that use pure-Python packages, and so the plain interpreter."""

import asyncio
import io
import os
import tempfile
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import httpx2
import pypdf
import requests


def authorization():
    return {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}


def by_urllib(url, body, timeout):
    with urllib.request.urlopen(urllib.request.Request(url, body, authorization()), timeout=timeout) as response:
        yield from response


def by_requests(url, body, timeout):
    method = "POST" if body else "GET"
    with requests.request(method, url, data=body, headers=authorization(), timeout=timeout, stream=True) as response:
        response.raise_for_status()
        yield from response.iter_content(None)


def by_httpx(url, body, timeout, library=httpx):
    options = {"content": body, "headers": authorization(), "timeout": timeout, "follow_redirects": True}
    with library.stream("POST" if body else "GET", url, **options) as response:
        yield from response.raise_for_status().iter_bytes()


async def by_async_httpx(url, body, timeout, library):
    async with (
        library.AsyncClient(headers=authorization(), timeout=timeout, follow_redirects=True) as client,
        client.stream("POST" if body else "GET", url, content=body) as response,
    ):
        async for part in response.raise_for_status().aiter_bytes():
            yield part


async def by_aiohttp(url, body, timeout):
    async with (
        aiohttp.ClientSession(headers=authorization(), timeout=aiohttp.ClientTimeout(sock_read=timeout)) as session,
        session.request("POST" if body else "GET", url, data=body, raise_for_status=True) as response,
    ):
        async for part in response.content.iter_any():
            yield part


def fetch(state, ctx):
    """Emits each part of the body as it comes."""
    request = state["url"], state.get("body", "").encode("latin-1") or None, state.get("timeout", 30)
    parts = []

    def keep(part):
        parts.append(part.decode())
        ctx.emit(parts[-1])

    async def read(body):
        async for part in body:
            keep(part)

    match state["client"].split():
        case ["async", library]:
            asyncio.run(read(by_async_httpx(*request, globals()[library])))
        case ["aiohttp"]:
            asyncio.run(read(by_aiohttp(*request)))
        case ["httpx2"]:
            list(map(keep, by_httpx(*request, httpx2)))
        case [client]:
            list(map(keep, globals()[f"by_{client}"](*request)))
    ctx.emit("finished")
    if state.get("then") == "pause":
        ctx.interrupt("Go on?")
    if state.get("then") == "wait":
        ctx.sleep(1500)
    return {"out": "".join(parts), "key": os.environ["OPENAI_API_KEY"]}


def failure(state, ctx):
    try:
        fetch(state, ctx)
    except (OSError, aiohttp.ClientError, httpx.HTTPError, httpx2.HTTPError) as error:
        return {"out": f"{type(error).__module__.partition('.')[0]}.{type(error).__name__}"}


def session(state, ctx):
    with requests.Session() as browser:
        browser.get(state["url"] + "/login")
        sent = browser.post(state["url"] + "/echo", files={"file": b"\xff\x00"}).json()
        chunked = browser.post(state["url"] + "/echo", data=iter([b"one", b"two"])).json()
    ctx.interrupt("Go on?")
    return {"out": [sent["headers"]["cookie"], "\xff\x00" in sent["body"], chunked["body"]]}


async def aiohttp_session(state):
    async def parts(fails=False):
        yield b"one"
        await asyncio.sleep(0.01)
        if fails:
            raise ValueError("no second part")
        yield b"two"

    async def echo(**options):
        async with browser.post("/echo", **options) as response:
            return await response.json()

    async with aiohttp.ClientSession(state["url"], cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        await browser.get("/login")
        sent = await echo(data={"file": io.BytesIO(b"\xff\x00")}, expect100=True)
        out = [sent["headers"]["cookie"], "\xff\x00" in sent["body"], (await echo(data=parts()))["body"]]
        out.append(len((await echo(json="a" * 1_000_000))["body"]))
        for refused in (echo(data=parts(fails=True)), browser.ws_connect("/echo"), echo(proxy=state["url"])):
            try:
                await refused
            except (aiohttp.ClientError, ValueError) as error:
                out.append(type(error).__name__)
    return {"out": out}


async def overlap(state):
    async with httpx.AsyncClient(base_url=state["url"]) as client:
        met = await asyncio.gather(client.get("/meet"), client.get("/meet"))
        try:
            await asyncio.wait_for(client.get("/never"), 0.05)
        except TimeoutError:
            return {"out": [response.json() for response in met]}


def pool(state):
    with ThreadPoolExecutor(2) as threads:
        return {"out": list(threads.map(lambda n: requests.get(f"{state['url']}/echo?{n}").json()["path"], (1, 2)))}


def secure(state):
    """The provider speaks no TLS, so each client gets as far as the host's handshake."""
    errors = []
    for get in (urllib.request.urlopen, requests.get, httpx.get):
        try:
            get(state["url"])
        except (OSError, httpx.HTTPError) as error:
            errors.append(type(error).__name__)
    return {"out": errors}


def read_pdf(state):
    with tempfile.NamedTemporaryFile(suffix=".pdf") as file:
        urllib.request.urlretrieve(state["url"], file.name)
        return {"out": pypdf.PdfReader(file.name).pages[0].extract_text()}
