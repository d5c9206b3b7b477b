"""docker/ without a Docker engine: the real `docker compose config`, then its services as plain processes."""

import contextlib
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import urllib.error
from pathlib import Path

import pytest
from PIL import Image

from rankcast_daemon.app import config_file
from tests.support import jobs, tensorboard
from tests.support.cluster import REPOSITORY, free_port, started, succeeds, with_our_python
from tests.support.viewer import Server


@pytest.fixture
def project(monkeypatch):
    monkeypatch.setenv("STEPS", "11")
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]):
            version = subprocess.run([*command, "version", "--short"], capture_output=True, text=True)
            if version.returncode == 0 and not version.stdout.startswith("1."):
                arguments = ["--file", REPOSITORY / "docker/compose.yaml", "config", "--format", "json"]
                return json.loads(subprocess.check_output([*command, *arguments]))
    pytest.skip("docker compose is not on PATH")


def instructions(target):
    """The Dockerfile's (instruction, argument) pairs for a stage, after those of the stages that it is built on."""
    stages = {}
    for line in (REPOSITORY / "docker/Dockerfile").read_text().replace("\\\n", " ").splitlines():
        word, _, rest = line.partition(" ")
        if word == "FROM":
            parent, _, name = rest.split()
            stage = stages[name] = list(stages.get(parent, []))
        elif word.isupper():
            stage.append((word, rest.strip()))
    return stages[target]


def test_the_project_is_closed_to_other_hosts_and_users(project):
    services = project["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for service in services.values():
        assert service["user"] == dict(instructions(service["build"]["target"]))["USER"] == "1000:1000"
    mounts = {name: {volume["source"] for volume in service["volumes"]} for name, service in services.items()}
    assert mounts["trainer"] == {"spool", "state"} and mounts["trainer"] < mounts["daemon"]
    assert [(it["source"], it["read_only"]) for it in services["view"]["volumes"]] == [("runs", True)]
    settings = config_file.load(REPOSITORY / "docker/rankcast.toml")
    published = {port["target"] for port in services["daemon"]["ports"]}
    assert published == {int(settings.listen[1].rpartition(":")[2]), settings.http[1]}


def test_undelivered_records_outlast_every_container(project):
    for name in ("daemon", "trainer"):
        mounts = {volume["target"]: volume for volume in project["services"][name]["volumes"]}
        for folder in ("/spool", "/state"):
            assert mounts[folder]["type"] == "volume"
            assert "driver_opts" not in project["volumes"][mounts[folder]["source"]]


class Engine:
    """Stands in for Docker. A container's paths go below one folder, and its ports go to free ones on loopback."""

    def __init__(self, folder):
        self._folder = folder
        self.ports = {port: str(free_port()) for port in ("7227", "7228", "6006", "6060", "29500")}

    def localise(self, text):
        text = re.sub(r"\b(7227|7228|6006|6060|29500)\b", lambda port: self.ports[port[0]], text)
        text = re.sub(r"(?<![\w.])/(opt|etc|run|runs|keys|spool|state)\b", rf"{self._folder}/\1", text)
        return text.replace("0.0.0.0", "127.0.0.1")

    def build(self, target):
        """Copies the stage's files. Only the `build` stage's commands are run; the others' make users and get torch."""
        source, env = self._folder / "source", {"PIP_COMPILE": "false"}
        let_in = (REPOSITORY / ".dockerignore").read_text().split()
        for word, rest in instructions(target):
            if word == "ARG":
                env |= dict([rest.split("=")])
            elif word == "COPY" and not rest.startswith("--from"):
                *names, to = rest.split()
                for name in names:
                    assert f"!{name}" in let_in
                    self._copy(REPOSITORY / name, source / self.localise(to) / (name if to.endswith("/") else ""))
            elif word == "RUN" and target == "build":
                env = os.environ | with_our_python() | env
                subprocess.run(self.localise(rest), shell=True, check=True, cwd=source, env=env)

    def _copy(self, source, target):
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            target.write_text(
                self.localise(source.read_text()) if source.name == "rankcast.toml" else source.read_text()
            )

    def environment(self, service):
        image = dict(instructions(service["build"]["target"]))["ENV"].replace("$PATH", "/usr/bin:/bin")
        env = dict(pair.split("=", 1) for pair in shlex.split(image)) | service.get("environment", {})
        env = {name: self.localise(value) for name, value in env.items() if value is not None}
        # The trainer borrows the tests' torch.
        return env | ({"PATH": with_our_python()["PATH"]} if service["build"]["target"] == "trainer" else {})

    def start(self, name, service):
        env = self.environment(service) | {"TMPDIR": str(self._folder)}
        return started(map(self.localise, service["command"]), self._folder / f"{name}.log", env)

    def is_healthy(self, service):
        check = json.loads(dict(instructions(service["build"]["target"]))["HEALTHCHECK"].partition("CMD")[2])
        done = subprocess.run(list(map(self.localise, check)), env=self.environment(service), capture_output=True)
        return done.returncode == 0


@pytest.mark.timeout(600)
def test_compose_up_shows_pictures_in_tensorboard_and_the_viewer(project, spool):
    folder = spool.parent  # short, for the socket's sake
    engine, services = Engine(folder), project["services"]
    for target in ("build", "daemon", "trainer"):
        engine.build(target)
    assert subprocess.run([folder / "opt/rankcast/bin/python", "-c", "import torch"], capture_output=True).returncode
    (folder / "run/secrets").mkdir(parents=True)
    for name, secret in project["secrets"].items():
        (folder / "run/secrets" / name).write_bytes(Path(secret["file"]).read_bytes())
    for name in project["volumes"]:
        (folder / name).mkdir(exist_ok=True)

    with contextlib.ExitStack() as stack:

        def up(name):
            return stack.enter_context(engine.start(name, services[name]))

        for _ in range(2):  # it runs at each `up`
            succeeds(up("keys"))
        assert not engine.is_healthy(services["daemon"])
        daemon = up("daemon")
        jobs.wait_for(lambda: engine.is_healthy(services["daemon"]) or daemon.poll() is not None)
        assert daemon.poll() is None, daemon.output.read_text()
        up("tensorboard")
        view = up("view")
        succeeds(up("trainer"))
        address = f"tcp://127.0.0.1:{engine.ports['7227']}"
        jobs.cli("status", "--address", address, "--keys", folder / "keys")

        server = tensorboard.Server(f"http://127.0.0.1:{engine.ports['6006']}/")

        def pictures():
            with contextlib.suppress(urllib.error.URLError):
                found = server.images("train/output", run="example/tensorboard")
                return len(found) == 2 and found

        shown = jobs.wait_for(pictures)
        assert [step for step, _ in shown] == [0, 10]
        with Image.open(io.BytesIO(shown[-1][1])) as image:
            assert image.width * image.height >= 16 * 32 * 32 and len(image.getcolors(1 << 24)) > 100

        viewer = Server(jobs.wait_for(lambda: re.search(r"http://\S+(?=\n)", view.output.read_text()))[0])
        assert viewer.port == int(engine.ports["6060"]) and viewer.send("/").status == 403
        assert viewer.get("api/runs").json()["ids"] == ["example"]
        assert b"rankcast" in viewer.get("gallery/rankcast.js").body  # The installed package has the page.
        assert viewer.get("files/media/train/output/step-000000010.png", run="example").body == shown[-1][1]
        daemon.terminate()
        succeeds(daemon)
