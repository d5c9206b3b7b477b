"""The daemon's sockets and its one loop."""

import contextlib
import gc
import logging
import os
import resource
import signal
import socket as sockets
import time
from collections import Counter, deque
from collections.abc import Callable, Container
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import zmq
from zmq.utils import z85

from rankcast_core.io.throttle import Throttle
from rankcast_core.protocol import wire
from rankcast_core.spool.folders import Spool
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport.discovery import numeric_host
from rankcast_daemon.base import garbage
from rankcast_daemon.base.settings import Settings
from rankcast_daemon.server.router import Collector, Scope

_Result = TypeVar("_Result")

_MORE, _NOW = int(zmq.SNDMORE), int(zmq.NOBLOCK)  # enums are slow, a thousand times a step
_REQUEST_BYTES = wire.FRAME_BYTES + wire.CREDIT_BYTES

log = logging.getLogger("rankcast")


@dataclass(frozen=True, repr=False)
class CurveAuth:
    """CURVE for a TCP socket. Without an allow-list, CURVE lets any key in, so there is always one. Keys are Z85."""

    secret: str
    allowed: Container[str]


class Server:
    def __init__(self, settings: Settings, spool: Spool, scope: Scope) -> None:
        _raise_descriptor_limit()
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._woken, False)
        os.set_blocking(self._waker, False)
        self.collector = Collector(settings, spool, scope, self._wake)
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._routers: dict[zmq.Socket[bytes], CurveAuth | None] = {}
        self._paths: list[Path] = []
        self._guards: dict[bytes, CurveAuth] = {}
        self._calls: deque[Callable[[], None]] = deque()
        self._complaints = Throttle(seconds=TIMEOUTS.repeat_refusal)
        self.traffic: Counter[str] = Counter()
        self.is_draining = False
        self._authenticator = self._context.socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")

    def listen(self, address: str, guard: CurveAuth | None = None) -> str:
        """Returns the address as bound. Raises `OSError`."""
        router = self._context.socket(zmq.ROUTER)
        router.maxmsgsize, router.backlog = wire.FRAME_BYTES, 4096
        # Per peer, and an honest one has one request in flight. ZeroMQ may count replies as queued for a millisecond
        # after they have left, and drops one that seems too many.
        router.rcvhwm, router.sndhwm = 4, 32
        router.tcp_keepalive, router.tcp_keepalive_idle = 1, 60
        if guard is not None:
            domain = str(len(self._routers)).encode()
            router.curve_server, router.curve_secretkey, router.zap_domain = True, guard.secret.encode(), domain
            self._guards[domain] = guard
        path = Path(address.removeprefix("ipc://")) if address.startswith("ipc://") else None
        mask = os.umask(0o077) if path else None
        try:
            if path is not None:
                _check_free(path)
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
            numeric = address if path else _with_numeric_host(address)
            router.ipv6 = numeric.startswith("tcp://[")
            router.bind(numeric)
        except (zmq.ZMQError, OSError) as error:
            router.close(0)
            raise OSError(error.errno, f"cannot listen on {address} ({error.strerror}); choose another") from None
        finally:
            if mask is not None:
                os.umask(mask)
        self._routers[router] = guard
        self._paths += [path] if path else []
        return str(router.getsockopt_string(zmq.LAST_ENDPOINT))

    def call_soon(self, call: Callable[[], None]) -> None:
        """Have the loop make this call. Safe from any thread, and from a signal handler."""
        self._calls.append(call)
        self._wake()

    def submit(self, call: Callable[[], _Result]) -> Future[_Result]:
        """As `call_soon`, for another thread that wants the result. A failure is that thread's, not the loop's."""
        future: Future[_Result] = Future()

        def perform() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except Exception as error:
                    future.set_exception(error)

        self.call_soon(perform)
        return future

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            os.write(self._waker, b".")

    def drain(self) -> None:
        if not self.is_draining:
            log.info("draining", extra={"runs": len(self.collector.runs)})
        self.is_draining = True
        self.collector.stop()

    def drain_on_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self.call_soon(self.drain))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGTERM, signal.SIGINT, signal.SIGHUP))

    def serve(self, until: Callable[[], bool] = lambda: False) -> None:
        """Run until `until`, or until a drain is over. Then close everything."""
        collector, pause = self.collector, 0.0
        gc.freeze()
        garbage.collect_rarely()
        try:
            while not (until() or collector.has_stopped):
                watched: list[Any] = [self._woken, self._authenticator, *self._routers, *collector.pool.descriptors()]
                ready: dict[Any, int] = dict(
                    zmq.zmq_poll([(item, zmq.POLLIN) for item in watched], int(pause * 1000 + 0.999))
                )
                collector.tick()
                if self._woken in ready:
                    os.read(self._woken, 4096)
                while self._calls:
                    self._calls.popleft()()
                if self._authenticator in ready:
                    self._authenticate()
                for router in self._routers:
                    if router in ready:
                        self._receive(router)
                collector.tick()
                pause = collector.advance(was_woken=self._woken in ready)
        finally:
            self.close()

    def _receive(self, router: zmq.Socket[bytes]) -> None:
        deadline, guard = time.monotonic() + TIMEOUTS.receive, self._routers[router]
        with contextlib.suppress(zmq.Again):
            while time.monotonic() < deadline:
                reply = partial(self._send, router, router.recv(_NOW))
                frames, size, more = [], 0, True
                while more:
                    frame = router.recv(copy=False)
                    size, more = size + len(frame), frame.more
                    if size <= _REQUEST_BYTES:
                        frames.append(frame.bytes)
                self.traffic["requests"] += 1
                self.traffic["received_bytes"] += size
                # A connection outlives its handshake, so a key that has left the allow-list is caught here.
                if guard is not None and frame.get("User-Id") not in guard.allowed:
                    reply(wire.Refusal("this client key is no longer allowed; ask the daemon's operator for another"))
                elif size > _REQUEST_BYTES:
                    reply(wire.Refusal(f"the request is past the limit of {_REQUEST_BYTES >> 20} MiB"))
                else:
                    self.collector.handle(frames, reply)

    def _send(self, router: zmq.Socket[bytes], peer: bytes, message: wire.Message) -> None:
        packed = wire.encode(message)
        if len(packed) > wire.FRAME_BYTES and isinstance(message, wire.Status):
            packed = wire.encode(wire.Refusal("the status of all its runs is too large to send; name one run"))
        elif isinstance(message, wire.Refusal):
            self._complain("refusals", "refused a request", reason=message.reason[:1000])
        router.send(peer, _MORE)
        router.send(packed)

    def _complain(self, kind: str, message: str, **facts: str) -> None:
        """Count every one and log few: whoever is refused tries again each second."""
        self.traffic[kind] += 1
        if self._complaints.allows(kind, time.monotonic()):
            log.warning(message, extra={**facts, "total": self.traffic[kind]})

    def _authenticate(self) -> None:
        """Answer ZeroMQ's authentication protocol (its RFC 27) for the guarded sockets."""
        with contextlib.suppress(zmq.Again):
            while True:
                version, request, domain, peer, _, mechanism, *keys = self._authenticator.recv_multipart(zmq.NOBLOCK)
                guard = self._guards.get(domain)
                key = z85.encode(keys[0]) if mechanism == b"CURVE" else b""
                allowed = guard is not None and key.decode() in guard.allowed
                self._authenticator.send_multipart([version, request, b"200" if allowed else b"400", b"", key, b""])
                if not allowed:
                    self._complain("refused_keys", "refused a client key that is not allowed", peer=peer.decode())

    def close(self) -> None:
        self.collector.close()
        self._authenticator.close(0)
        for router in self._routers:
            router.close(200)
        self._context.term()
        for path in self._paths:
            with contextlib.suppress(OSError):
                if path.is_socket() and not _is_listening(path):  # a successor may have the name already
                    path.unlink()


def _with_numeric_host(address: str) -> str:
    """ZeroMQ binds to an address, an interface or `*`, and never looks up a host's name."""
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    if host == "*" or host.startswith("[") or host in dict(sockets.if_nameindex()).values():
        return address
    return f"tcp://{numeric_host(host)}:{port}"


def _check_free(path: Path) -> None:
    """ZeroMQ would delete whatever is at the path, a live daemon's socket or a user's file."""
    if path.is_socket() and _is_listening(path):
        raise OSError(98, "another daemon listens there")
    if os.path.lexists(path) and not path.is_socket():
        raise OSError(17, "it is not a socket")


def _is_listening(path: Path) -> bool:
    with sockets.socket(sockets.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except OSError:
            pass
    return True


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for most in (10240, 65536):  # macOS may refuse the second, although it reports no hard limit
        wanted = most if hard == resource.RLIM_INFINITY else min(hard, most)
        if soft != resource.RLIM_INFINITY and soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
