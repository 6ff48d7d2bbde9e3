"""Which tokens name a user, how keys are kept up to date, and what bad settings say."""

import json
import re
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from harness import GRAPHS, OSIER, Server, environment, unique, until
from issuer import KEY, Issuer, bearer, flags, private_key, public_jwk, sign

OWN = GRAPHS / "own"


@pytest.fixture
def start(tmp_path):
    servers = []

    def start(*arguments, key=None):
        servers.append(Server(tmp_path, *arguments, key=key))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


def status(server, token):
    return server.http.get("/info", headers=bearer(token)).status_code


def test_only_a_token_that_is_sound_in_every_way_is_taken(start, tmp_path):
    rsa, for_encryption = private_key("RS256"), private_key("ES256")
    keys = {name: private_key(name) for name in ["ES256", "ES384", "EdDSA"]}
    keys |= {name: rsa for name in ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]}
    listed = [public_jwk(name, key, kid=name, alg=name) for name, key in keys.items()]
    listed += [public_jwk("ES256", for_encryption, use="enc"), {"kty": "oct", "k": "c3Nz" * 11}, {"kty": "new"}]
    (tmp_path / "keys.json").write_text(json.dumps({"keys": listed}))
    server = start(OWN, *flags(tmp_path / "keys.json"))
    for name, key in keys.items():
        assert status(server, sign(name, key, name)) == status(server, sign(name, key)) == 200, name

    def token(**claims):
        return sign("ES256", keys["ES256"], **claims)

    assert status(server, token(aud=["other", "osier"], nbf=time.time() + 2, exp=1e18)) == 200
    assert server.http.get("/info", headers={"x-api-key": token()}).status_code == 200
    header, _, signature = token().split(".")
    refusals = [
        (token(exp=time.time() - 10), "has expired"),
        (token(exp=None), "no valid `exp`"),
        (token(exp="never"), "no valid `exp`"),
        (token(nbf=time.time() + 60), "not valid yet"),
        (token(iss="https://id.test"), "its issuer is not"),
        (token(iss=None), "no valid `iss`"),
        (token(aud="other"), "its audience is not"),
        (token(aud=[]), "its audience is not"),
        (token(aud=None), "no valid `aud`"),
        *((token(sub=sub), "its `sub`") for sub in [None, "", 7, "a\0b", "x" * 256]),
        (f"{header}.{token(sub='bob').split('.')[1]}.{signature}", "none of the issuer's keys"),
        (sign("ES256", private_key("ES256"), "ES256"), "none of the issuer's keys"),
        (sign("ES256", for_encryption), "none of the issuer's keys"),
        (sign("PS256", rsa, "RS256"), "none of the issuer's keys"),
        (sign("HS256", b"s" * 33), "not a JWT that is signed with"),
        (sign("none", None), "not a JWT that is signed with"),
        ("a.b.c", "not a JWT"),
    ]
    for refused, reason in refusals:
        reply = server.http.get("/info", headers=bearer(refused))
        assert reply.status_code == 401 and reason in reply.json()["detail"], (reason, reply.text)
        assert 'error="invalid_token"' in reply.headers["www-authenticate"]
        assert refused not in server.log()
    # This server has no key, and so no operator.
    assert server.http.get("/metrics").status_code == 401
    assert server.http.post("/threads", json={}).headers["connection"] == "close"


def test_keys_rotate_and_the_issuer_is_asked_at_a_bounded_rate(start):
    issuer = Issuer()
    server = start(OWN, *flags(issuer.url))
    began, old = time.monotonic(), issuer.token("ada")
    assert [status(server, old) for _ in range(20)] == [200] * 20 and issuer.reads == 1

    issuer.status = 503
    until(lambda: status(server, sign("ES256", issuer.key, unique())) == 401 and issuer.reads > 1)
    assert status(server, old) == 200 and "it answered 503" in server.log()

    issuer.status = 200
    issuer.rotate()
    until(lambda: status(server, issuer.token("ada")) == 200)
    assert status(server, old) == 401
    assert issuer.reads <= 1 + (time.monotonic() - began + 1) / 5


@pytest.mark.filterwarnings("ignore:.*key")
def test_a_file_may_have_a_byte_order_mark_and_losing_every_key_is_logged(start, tmp_path):
    key, file = private_key("ES256"), tmp_path / "keys.json"
    file.write_text(json.dumps({"keys": [public_jwk("ES256", key, kid="k")]}), encoding="utf-8-sig")
    server, token = start(OWN, *flags(file)), sign("ES256", key, "k")
    assert status(server, token) == 200

    file.write_text('{"keys": []}')
    until(lambda: status(server, sign("ES256", key, "new")) == 401 and "no usable key left" in server.log())
    assert status(server, token) == 401


def test_each_bad_setting_is_named(tmp_path):
    def refusal(*arguments):
        command = [OSIER, "serve", OWN, "--port", "0", *arguments]
        env = environment(None, {"OSIER_STORE": str(tmp_path / "s.db")})
        ended = subprocess.run(command, capture_output=True, text=True, env=env, timeout=60, check=False)
        assert ended.returncode != 0
        return " ".join(ended.stderr.replace("│", "").split())

    def file(content):
        (tmp_path / "keys.json").write_text(json.dumps(content))
        return tmp_path / "keys.json"

    assert "--audience" in refusal("--jwks", "keys.json", "--issuer", "i")
    assert "--jwks" in refusal("--issuer", "i", "--audience", "a")
    assert "--issuer is empty" in refusal("--jwks", "keys.json", "--issuer", "", "--audience", "a")
    assert "No such file" in refusal(*flags(tmp_path / "missing.json"))
    assert "jwks_uri" in refusal(*flags(file({"issuer": "i"})))
    assert "limit of 1 MiB" in refusal(*flags(file({"keys": [], "more": "x" * (1 << 20)})))
    for key in [{"kty": "oct", "k": "c3Nz"}, public_jwk("RS256", private_key("RS256", 1024))]:
        assert "no public key" in refusal(*flags(file({"keys": [key]})))
    issuer = Issuer()
    assert "must be https" in refusal(*flags(issuer.url.replace("http", "ftp")))
    issuer.status = 404
    assert "answered 404" in refusal(*flags(issuer.url))


@pytest.mark.parametrize("namespace", ["*", "teams/{context.team}", "~users/ada"])
def test_a_grant_that_would_open_other_users_memory_cannot_be_shared(tmp_path, namespace):
    (tmp_path / "nodes.js").write_text((OWN / "nodes.js").read_text())
    (tmp_path / "graph.toml").write_text((OWN / "graph.toml").read_text().replace('"board"', f'"{namespace}"'))
    ended = subprocess.run([OSIER, "check", tmp_path], capture_output=True, text=True, check=False)
    assert "cannot be shared between users" in ended.stderr


def test_threads_from_format_1_are_the_operators(start, tmp_path):
    with closing(sqlite3.connect(tmp_path / "s.db")) as store:
        store.executescript((Path(__file__).parents[1] / "fixtures/format-1/sqlite.sql").read_text())
    issuer = Issuer()
    server = start(OWN, *flags(issuer.url), key=KEY)
    assert server.http.get("/threads/long/runs", headers=bearer(KEY)).status_code == 200
    assert server.http.get("/threads/long/runs", headers=bearer(issuer.token("ada"))).status_code == 404


def test_the_example_in_the_docs_runs(start, tmp_path):
    page = (Path(__file__).parents[2] / "docs/users.md").read_text()
    for name, content in re.findall(r"```\w+ file=(\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(content)
    issuer = Issuer()
    server = start(tmp_path, *flags(issuer.url))
    example = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0].replace("http://127.0.0.1:2024", server.url)
    exec(example, {"adas_token": issuer.token("ada"), "bobs_token": issuer.token("bob")})  # noqa: S102
