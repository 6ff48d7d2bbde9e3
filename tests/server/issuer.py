"""An identity provider on loopback, and clients that have signed in with it."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import jwt
from cluster import TakingTurns
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from harness import PATIENCE, unique
from langgraph_sdk.client import SyncLangGraphClient

ISSUER, AUDIENCE, KEY = "https://id.test/", "osier", "the-operators-key"


def private_key(algorithm, bits=2048):
    if algorithm.startswith("ES"):
        return ec.generate_private_key(ec.SECP256R1() if algorithm == "ES256" else ec.SECP384R1())
    return ed25519.Ed25519PrivateKey.generate() if algorithm == "EdDSA" else rsa.generate_private_key(65537, bits)


def public_jwk(algorithm, key, **fields):
    return {**jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True), **fields}


def sign(algorithm, key, kid=None, **claims):
    """A claim that is given as `None` is left out."""
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "ada", "exp": time.time() + 3600, **claims}
    payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
    return jwt.PyJWS().encode(
        payload, key and jwt.Key.load(key, algorithm), algorithm, headers={"kid": kid} if kid else None
    )


def flags(jwks):
    return "--jwks", str(jwks), "--issuer", ISSUER, "--audience", AUDIENCE


def bearer(token):
    return {"authorization": f"Bearer {token}"}


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Keys)
        self.url, self.status, self.reads = f"http://127.0.0.1:{self.server_port}/keys", 200, 0
        self.rotate()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def rotate(self):
        self.kid, self.key = unique(), private_key("ES256")
        self.body = json.dumps({"keys": [public_jwk("ES256", self.key, kid=self.kid)]}).encode()

    def token(self, user, **claims):
        return sign("ES256", self.key, self.kid, sub=user, **claims)


class Keys(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.reads += 1
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


class Caller:
    def __init__(self, site, headers, name=None):
        self.name = name
        self.http = httpx.Client(base_url=site.urls[0], timeout=PATIENCE, headers=headers, transport=site.transport)
        sdk = SyncLangGraphClient(self.http)
        self.threads, self.runs, self.store, self.crons = sdk.threads, sdk.runs, sdk.store, sdk.crons
        self.assistants = sdk.assistants

    def thread(self, **options):
        return self.threads.create(**options)["thread_id"]

    def do(self, thread=None, context=None, **action):
        return self.runs.wait(thread, "own", input={"do": action}, context=context)


class Site:
    """A server or a cluster that has users."""

    def __init__(self, server, issuer):
        self.server, self.issuer, self.urls = server, issuer, getattr(server, "urls", [server.url])
        self.transport = TakingTurns(self.urls)
        self.operator, self.stranger = Caller(self, {"x-api-key": KEY}), Caller(self, {})

    def user(self, name=None, **claims):
        name = name or unique()
        return Caller(self, bearer(self.issuer.token(name, **claims)), name)
