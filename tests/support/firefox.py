"""A real Firefox, driven through Marionette: messages are JSON with their length in front."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

import pytest

from tests.support.jobs import wait_for


class Firefox:
    def __init__(self, connection):
        self._file = connection.makefile("rwb")
        self._read()
        self.call("WebDriver:NewSession")

    def call(self, command, **parameters):
        message = json.dumps([0, 1, command, parameters]).encode()
        self._file.write(b"%d:%s" % (len(message), message))
        self._file.flush()
        _, _, error, result = self._read()
        assert error is None, error
        return result

    def _read(self):
        length = b""
        while (byte := self._file.read(1)) != b":":
            assert byte, "Firefox has closed the connection"
            length += byte
        return json.loads(self._file.read(int(length)))

    def goto(self, url):
        self.call("WebDriver:Navigate", url=url)

    def evaluate(self, expression):
        return self.call("WebDriver:ExecuteScript", script=f"return {expression};", args=[])["value"]

    def until(self, expression):
        return wait_for(lambda: self.evaluate(expression), 120)

    def click(self, selector):
        found = self.call("WebDriver:FindElement", using="css selector", value=selector)["value"]
        self.call("WebDriver:ElementClick", id=next(iter(found.values())))


@contextlib.contextmanager
def firefox(profile):
    """Without one the test is skipped, unless `CI` is set. All but loopback goes to a proxy that refuses it."""
    if (path := shutil.which("firefox-esr") or shutil.which("firefox")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs firefox-esr or firefox on PATH")
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        preferences = {
            "marionette.port": 0,
            "network.proxy.type": 1,
            "network.proxy.failover_direct": False,
            "network.proxy.allow_bypass": False,
            "network.dns.disabled": True,
            "network.captive-portal-service.enabled": False,
            "network.connectivity-service.enabled": False,
        }
        for scheme in ("http", "ssl"):
            preferences |= {
                f"network.proxy.{scheme}": "127.0.0.1",
                f"network.proxy.{scheme}_port": proxy.getsockname()[1],
            }
        profile.mkdir()
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
        (profile / "user.js").write_text("".join(lines))
        command = [path, "--headless", "--marionette", "--no-remote", "--profile", profile]
        with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}) as process:
            try:
                announced = profile / "MarionetteActivePort"
                wait_for(lambda: process.poll() is not None or (announced.exists() and announced.read_text()), 180)
                with socket.create_connection(("127.0.0.1", int(announced.read_text())), timeout=180) as connection:
                    yield Firefox(connection)
            finally:
                process.terminate()
