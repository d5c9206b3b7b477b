"""Serve many runs, each in a folder under one root.

    rankcast daemon --root runs --listen ipc:///tmp/rankcast.socket
    rankcast daemon --root runs --listen tcp://0.0.0.0:7227 --keys keys
    rankcast daemon --config rankcast.toml

Flags win over the config. It prints one ready line with its address, logs JSON lines on stderr, and on SIGTERM writes
out what it holds before it leaves.
"""

import argparse
import dataclasses
import json
import logging
import os
import signal
from pathlib import Path

from rankcast_core import __version__, env
from rankcast_core.spool.folders import Spool
from rankcast_core.transport import keys
from rankcast_core.transport.discovery import check_address
from rankcast_daemon.app import config_file, json_logging
from rankcast_daemon.app.config_file import LOG_LEVELS, Config
from rankcast_daemon.app.key_admin import AllowList
from rankcast_daemon.app.multi_run import RootScope
from rankcast_daemon.server.loop import CurveAuth, Server

HELP = "serve many runs"

log = logging.getLogger("rankcast")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--root", type=Path, metavar="DIR", help="the folder that runs go under")
    add("--listen", action="append", metavar="ADDRESS", help="ipc:///path or tcp://host:port (0: any port); repeatable")
    add("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    guard = parser.add_mutually_exclusive_group().add_argument
    guard("--keys", type=Path, metavar="DIR", help="the folder from `rankcast keygen` (default: RANKCAST_KEYS)")
    warning = "serve TCP unencrypted, to anyone who can reach the port"
    guard("--insecure-no-authentication", action="store_true", help=warning)
    add("--http", metavar="[HOST:]PORT", help="serve /healthz and /metrics, on loopback unless a host is given")
    add("--log-level", choices=LOG_LEVELS, help="default: info")
    add("--check", action="store_true", help="check the settings and keys, print them as JSON and leave")


def run(args: argparse.Namespace) -> int:
    config = _settle(args)
    json_logging.configure(config.log_level)
    guard = None if args.insecure_no_authentication else _guard(config)
    _load_wandb_key()
    if args.check:
        print(json.dumps(config.describe(), indent=2))
    else:
        _serve(config, guard)
    return 0


def _settle(args: argparse.Namespace) -> Config:
    found = config_file.load(args.config.expanduser()) if args.config else Config()
    root, folder = args.root or found.root, args.keys or found.keys or env.KEYS.path()
    listen = tuple(map(check_address, args.listen or found.listen))
    if root is None:
        raise ValueError("it needs a folder for the runs; pass --root DIR, or set root in the config")
    if not listen:
        cure = "pass --listen ipc:///path or tcp://host:port, or set listen in the config"
        raise ValueError(f"it needs an address; {cure}")
    if root.exists() and not root.is_dir():
        raise ValueError(f"the root {root} is a file; name a folder")
    return dataclasses.replace(
        found,
        root=root.expanduser().absolute(),
        listen=listen,
        keys=folder.expanduser().absolute() if folder and not args.insecure_no_authentication else None,
        http=found.http if args.http is None else config_file.parse_http(args.http),
        log_level=args.log_level or found.log_level,
    )


def _guard(config: Config) -> CurveAuth | None:
    if not any(address.startswith("tcp://") for address in config.listen):
        return None
    if config.keys is None:
        cure = "run `rankcast keygen DIR` and pass --keys DIR, or let anyone in with --insecure-no-authentication"
        raise ValueError(f"TCP needs keys; {cure}")
    path = config.keys / keys.SERVER_SECRET
    secret, allowed = keys.load(path)[1], AllowList(config.keys)
    if path.stat().st_mode & 0o004:
        log.warning("the daemon's secret key is readable by everyone; chmod 600 it", extra={"file": str(path)})
    if not allowed:
        log.warning("no client is allowed yet; add one with `rankcast keygen DIR --client NAME`")
    allowed.follow()
    return CurveAuth(secret, allowed)


def _load_wandb_key() -> None:
    """Docker and Kubernetes hand over secrets as files."""
    name = os.environ.get("WANDB_API_KEY_FILE")
    if name and not os.environ.get("WANDB_API_KEY"):
        try:
            key = Path(name).read_text("utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            # The name stays out of the message, in case the variable holds the key itself.
            raise ValueError(f"WANDB_API_KEY_FILE cannot be read ({reason}); name a file with the key") from None
        if key:
            os.environ["WANDB_API_KEY"] = key


def _serve(config: Config, guard: CurveAuth | None) -> None:
    assert config.root is not None
    spool, root = Spool.find(), RootScope(config.root)
    root.prepare()
    server = Server(config.settings, spool, root)
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    server.drain_on_signals()
    if is_under_nohup:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    addresses, http = [], None
    try:
        for address in config.listen:
            addresses.append(server.listen(address, guard if address.startswith("tcp://") else None))
            root.add_address(address, addresses[-1])
        if config.http is not None:
            from rankcast_daemon.app.http_metrics import MetricsServer

            http = MetricsServer(server, root.path, *config.http).address
    except OSError:
        server.close()
        raise
    if guard is None and any(address.startswith("tcp://") for address in addresses):
        log.warning("TCP is open to anyone who can reach it, and is not encrypted")
    root.recover(spool, server.collector)
    facts = {"version": __version__, "pid": os.getpid(), "root": str(root.path), "listen": addresses, "http": http}
    log.info("ready", extra=facts | {"spool": str(spool.memory), "state": str(spool.disk)})
    monitor = f" with /healthz and /metrics at {http}" if http else ""
    print(f"rankcast daemon ready at {' and '.join(addresses)}{monitor}", flush=True)
    server.serve()
    log.info("stopped")
