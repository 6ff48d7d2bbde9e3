"""Stands in for `ssl`, which HTTP libraries import and configure. The host does all TLS, with its own settings."""

from enum import Enum, IntEnum, IntFlag
from types import SimpleNamespace
from typing import Any, NoReturn

NO_CLIENT_CERTIFICATES = "a node cannot use a client certificate, since the host makes its TLS connections"

# urllib3 warns about any other library, and refuses older versions.
OPENSSL_VERSION = "OpenSSL 3.0.0 (absent: the host does TLS)"
OPENSSL_VERSION_INFO = (3, 0, 0, 0, 0)
OPENSSL_VERSION_NUMBER = 0x30000000
HAS_ALPN = HAS_SNI = HAS_TLSv1_2 = HAS_TLSv1_3 = True
HAS_NEVER_CHECK_COMMON_NAME = False
PROTOCOL_TLS = PROTOCOL_SSLv23 = 2
PROTOCOL_TLSv1_2 = 5
PROTOCOL_TLS_CLIENT = 16
PROTOCOL_TLS_SERVER = 17


class VerifyMode(IntEnum):
    CERT_NONE = 0
    CERT_OPTIONAL = 1
    CERT_REQUIRED = 2


class VerifyFlags(IntFlag):
    VERIFY_DEFAULT = 0
    VERIFY_X509_STRICT = 0x20
    VERIFY_X509_PARTIAL_CHAIN = 0x80000


class Options(IntFlag):
    OP_NO_SSLv2 = 0
    OP_NO_TICKET = 0x4000
    OP_NO_COMPRESSION = 0x20000
    OP_NO_SSLv3 = 0x2000000
    OP_NO_TLSv1 = 0x4000000
    OP_NO_TLSv1_1 = 0x10000000


class TLSVersion(IntEnum):
    MINIMUM_SUPPORTED = -2
    MAXIMUM_SUPPORTED = -1
    TLSv1 = 769
    TLSv1_1 = 770
    TLSv1_2 = 771
    TLSv1_3 = 772


class Purpose(Enum):
    SERVER_AUTH = "serverAuth"
    CLIENT_AUTH = "clientAuth"


globals().update({**VerifyMode.__members__, **VerifyFlags.__members__, **Options.__members__})


class SSLError(OSError):
    pass


class SSLCertVerificationError(SSLError, ValueError):
    pass


CertificateError = SSLCertVerificationError
SSLEOFError, SSLSyscallError, SSLWantReadError, SSLWantWriteError, SSLZeroReturnError = (
    type(f"SSL{kind}Error", (SSLError,), {}) for kind in ("EOF", "Syscall", "WantRead", "WantWrite", "ZeroReturn")
)


def refuse(*_args: object, **_keywords: object) -> NoReturn:
    raise SSLError("a node has no sockets to wrap in TLS; request an `https` URL, and grant it in `allow.http`")


# Libraries name these in annotations.
MemoryBIO, SSLObject, SSLSession, SSLSocket = (
    type(name, (), {"__init__": refuse}) for name in ("MemoryBIO", "SSLObject", "SSLSession", "SSLSocket")
)


class SSLContext:
    check_hostname = True
    maximum_version = TLSVersion.MAXIMUM_SUPPORTED
    minimum_version = TLSVersion.TLSv1_2
    options = Options(0)
    post_handshake_auth = None
    verify_flags = VerifyFlags.VERIFY_DEFAULT
    verify_mode = VerifyMode.CERT_REQUIRED

    def __init__(self, protocol: int = PROTOCOL_TLS_CLIENT) -> None:
        self.protocol = protocol

    def load_cert_chain(self, *_args: object, **_keywords: object) -> NoReturn:
        raise ValueError(NO_CLIENT_CERTIFICATES)

    def _ignore(self, *_args: object, **_keywords: object) -> None:
        """The host's roots, ciphers and protocols apply."""

    load_default_certs = load_verify_locations = set_default_verify_paths = set_alpn_protocols = set_ciphers = _ignore
    wrap_bio = wrap_socket = refuse


def get_default_verify_paths() -> SimpleNamespace:
    return SimpleNamespace(cafile=None, capath=None, openssl_cafile="", openssl_capath="")


def create_default_context(*_args: Any, **_keywords: Any) -> SSLContext:
    return SSLContext()


_create_default_https_context = _create_unverified_context = create_default_context
