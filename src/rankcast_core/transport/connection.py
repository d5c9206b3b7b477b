"""A DEALER socket with one request in flight. After any trouble the socket is replaced, so no stale reply arrives."""

import contextlib
import sys
import time
from collections.abc import Sequence

import zmq

from rankcast_core.protocol import wire
from rankcast_core.protocol.records import Identity
from rankcast_core.schema.sink_specs import WANDB
from rankcast_core.schema.wandb_settings import OFFLINE
from rankcast_core.timeouts import TIMEOUTS
from rankcast_core.transport.discovery import Locator, numeric_host

_SLOWEST_BYTES_PER_SECOND = 64 << 10
"""Frames earn more time. Were a slow or crowded link given up on, the same bytes would be sent again for ever."""
_EVENTS = (
    zmq.EVENT_CONNECTED
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
)
_NO_OFFLINE = "this daemon is too old to let a job log to W&B offline, so the job does without that sink; upgrade it"


def _without_offline_wandb(offer: wire.Offer, refusal: wire.Refusal) -> wire.Offer | None:
    """An older daemon's `allowed_options` may forbid even "offline". Leaving only that out would mean an upload."""
    if not refusal.reason.startswith("option 'mode' of sink 'wandb' is not allowed"):
        return None
    identity = Identity.unpack(offer.identity)
    if identity.sinks.pop(WANDB, {}).get("mode") != OFFLINE:
        return None
    return offer._replace(identity=identity.pack())


def _dialled(address: str) -> str:
    """ZeroMQ looks a name up in one family, chosen beforehand. So it is given the number of one that has only IPv6."""
    if address.startswith("tcp://"):
        host, _, port = address.removeprefix("tcp://").rpartition(":")
        with contextlib.suppress(OSError):  # the name may come later, and then nothing answers for now
            if (numeric := numeric_host(host)).startswith("["):
                return f"tcp://{numeric}:{port}"
    return address


class Unreachable(Exception):
    """No reply came. `certain` is true when waiting is unlikely to help, so the user should hear of it now."""

    def __init__(self, reason: str, *, certain: bool = False) -> None:
        super().__init__(reason)
        self.certain = certain


class Connection:
    """For use by one thread."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._sockets: tuple[zmq.Socket[bytes], zmq.Socket[bytes]] | None = None
        self._address = ""
        self._has_keys = self._connected = self._greeted = self._answered = False
        self._failed_handshakes = 0

    def ask(self, message: wire.Message, frames: Sequence[bytes] = (), timeout: float = TIMEOUTS.reply) -> wire.Message:
        """Raises `Unreachable`, also when the daemon refuses the request."""
        try:
            packed = wire.encode(message)
            if len(packed) > wire.FRAME_BYTES:  # the daemon would hang up without a word
                limit = wire.FRAME_BYTES >> 20
                raise ValueError(f"a message is past the daemon's limit of {limit} MiB; shorten the sinks' options")
            socket, monitor = self._sockets or self._connect()
            socket.send_multipart([packed, *frames], zmq.NOBLOCK, copy=not frames)
            timeout += sum(map(len, frames)) / _SLOWEST_BYTES_PER_SECOND
            reply = wire.decode(self._await_reply(socket, monitor, timeout))
        except Unreachable:
            self._disconnect()
            raise
        except (OSError, ValueError, zmq.ZMQError) as error:
            self._disconnect()
            raise Unreachable(str(error), certain=True) from error
        if not self._answered:
            self._answered, self._failed_handshakes = True, 0
            self._locator.reached()
        if isinstance(reply, wire.Refusal):
            if isinstance(message, wire.Offer) and (plainer := _without_offline_wandb(message, reply)):
                receipt = self.ask(plainer, frames, timeout)
                if isinstance(receipt, wire.Receipt) and receipt.launch:
                    return receipt._replace(notices=[["err", _NO_OFFLINE], *receipt.notices])
                return receipt
            raise Unreachable(f"the daemon refused: {reply.reason}", certain=True)
        return reply

    def _connect(self) -> tuple[zmq.Socket[bytes], zmq.Socket[bytes]]:
        endpoint = self._locator.locate()
        if endpoint is None:
            raise Unreachable(self._locator.advice())
        address = _dialled(endpoint.address)
        socket = self._context.socket(zmq.DEALER)
        socket.linger = 0
        socket.reconnect_ivl, socket.reconnect_ivl_max = 20, 500
        socket.maxmsgsize = wire.FRAME_BYTES
        if endpoint.address.startswith("tcp://"):
            socket.ipv6 = address.startswith("tcp://[")
            # A cut link is noticed and dialled again. Left to TCP's own backoff, it would stay idle long after repair.
            socket.tcp_maxrt = int(TIMEOUTS.dead_link * 1000)
            socket.tcp_keepalive, socket.tcp_keepalive_intvl = 1, 2
            socket.tcp_keepalive_idle = max(int(TIMEOUTS.dead_link / 2), 1)
        if endpoint.keys is not None:
            socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = map(str.encode, endpoint.keys)
        self._sockets = (socket, socket.get_monitor_socket(_EVENTS))
        self._address, self._has_keys = endpoint.address, endpoint.keys is not None
        self._connected = self._greeted = self._answered = False
        socket.connect(address)
        return self._sockets

    def _await_reply(self, socket: zmq.Socket[bytes], monitor: zmq.Socket[bytes], timeout: float) -> bytes:
        began = time.monotonic()
        while True:
            left = began + (timeout if self._connected else min(timeout, TIMEOUTS.connect)) - time.monotonic()
            ready = zmq.zmq_poll([(socket, zmq.POLLIN), (monitor, zmq.POLLIN)], max(int(left * 1000), 0))
            if not ready:
                raise Unreachable(self._locator.advice())
            if ready[0][0] is socket:
                return socket.recv_multipart()[0]
            event = int.from_bytes(monitor.recv_multipart()[0][:2], sys.byteorder)
            if event == zmq.EVENT_CONNECTED:
                self._connected = True
            elif event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._greeted = True
            elif self._greeted or not self._address.startswith("tcp://"):
                if socket.poll(0):  # a daemon may answer and leave at once
                    return socket.recv_multipart()[0]
                raise Unreachable(self._locator.advice())
            else:
                # A daemon that is killed in mid-handshake looks the same once, but not twice running.
                self._failed_handshakes += 1
                raise Unreachable(self._key_advice(event), certain=self._failed_handshakes > 1)

    def _key_advice(self, event: int) -> str:
        # Only an unknown client key is told apart. Otherwise the other side just hangs up, as a proxy with nothing
        # behind it does too.
        daemon = f"the daemon at {self._address}"
        if not self._has_keys:
            return (
                f"{daemon} wants a key and none was given (or something else has that port); "
                "set RANKCAST_KEYS to the folder from `rankcast keygen`"
            )
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return f"{daemon} does not allow this client key; put its public half in the daemon's keys, under allowed/"
        return (
            f"{daemon} did not accept these keys (or something else has that port); "
            "set RANKCAST_KEYS to keys from that daemon's `rankcast keygen`, or unset it if the daemon has none"
        )

    def _disconnect(self) -> None:
        if self._sockets is not None:
            socket, monitor = self._sockets
            self._sockets = None
            socket.disable_monitor()
            monitor.close(0)
            socket.close(0)

    def close(self) -> None:
        self._disconnect()
        self._context.term()
