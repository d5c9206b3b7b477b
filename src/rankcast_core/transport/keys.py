"""The CURVE keys that guard TCP, as ZeroMQ certificate files in one folder.

server.key  server.key_secret      the daemon's pair; ranks need the public half
client.key_secret                  the ranks' pair
allowed/*.key                      the public keys that the daemon lets in
clients/NAME/                      a further client's own server.key and client.key_secret, to hand over
"""

from pathlib import Path
from typing import NamedTuple

SERVER_PUBLIC = "server.key"
SERVER_SECRET = "server.key_secret"
CLIENT_SECRET = "client.key_secret"
ALLOWED = "allowed"
CLIENTS = "clients"


class ClientKeys(NamedTuple):
    """All in Z85."""

    server: str
    public: str
    secret: str

    def __repr__(self) -> str:
        return "ClientKeys(...)"


def load(path: Path) -> tuple[str, str]:
    """A certificate's public key, and its secret key or "". Raises `ValueError`, which never quotes the file."""
    from zmq.auth.certs import load_certificate
    from zmq.utils import z85

    try:
        public, secret = load_certificate(path)
        is_whole = secret is not None or not path.name.endswith("_secret")
        if is_whole and all(len(z85.decode(key)) == 32 for key in (public, secret) if key is not None):
            return public.decode(), (secret or b"").decode()
    except OSError:
        raise ValueError(f"the key file {path} is missing or cannot be read; `rankcast keygen` makes it") from None
    except Exception:  # the parser's errors vary, and may hold part of a secret
        pass
    raise ValueError(f"{path} is not the key file that its name says; make new keys with `rankcast keygen`")


def load_client(folder: Path) -> ClientKeys:
    return ClientKeys(load(folder / SERVER_PUBLIC)[0], *load(folder / CLIENT_SECRET))
