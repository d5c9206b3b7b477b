"""The files in examples/launchers, each under its real launcher."""

import contextlib
import importlib.util
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from PIL import Image

import rankcast
from rankcast_core.timeouts import TIMEOUTS
from rankcast_daemon.app import config_file
from tests.support import jobs
from tests.support.cluster import LAUNCHERS, Namespace, free_port, has_namespaces, started, succeeds, with_our_python
from tests.support.tensorboard import Reader


def check_one_run(run_dir, world_size, steps):
    history = rankcast.read(run_dir)
    each = [history.scalars(f"ranks/loss/rank_{rank}") for rank in range(world_size)]
    assert len({series[0].value for series in each}) == world_size
    means = [sum(point.value for point in points) / world_size for points in zip(*each, strict=True)]
    found = [(point.step, point.value, point.ranks) for point in history.scalars("train/loss")]
    assert found == [(step, pytest.approx(means[step], rel=1e-12), world_size) for step in range(steps)]
    pictures = history.media("train/output")
    assert [(item.step, item.ranks) for item in pictures] == [(step, world_size) for step in range(0, steps, 10)]
    with Image.open(pictures[-1].path) as image:
        assert image.mode == "RGB"
    return json.loads((run_dir / "run.json").read_text())["launches"]


@pytest.fixture
def launch(tmp_path):
    """Starts a command in a network of its own, if one can be had."""
    with contextlib.ExitStack() as stack:
        prefix = stack.enter_context(Namespace()).prefix if has_namespaces() else []

        def start(*command, env=None, cwd=None):
            env = with_our_python() | {"RANKCAST_SINKS": "files", "MASTER_PORT": str(free_port())} | (env or {})
            output = tmp_path / f"{Path(command[0]).name}.log"
            return stack.enter_context(started([*prefix, *command], output, env, cwd))

        yield start


def test_torchrun_restarts_a_failed_job_into_one_clean_curve(tmp_path, launch):
    checkpoint = tmp_path / "checkpoint.pt"
    env = {"PORT": str(free_port()), "PET_LOCAL_ADDR": "127.0.0.1"}
    agent = launch(LAUNCHERS / "torchrun.sh", "run", "--steps", 100, "--checkpoint", checkpoint, env=env)
    jobs.wait_for(lambda: checkpoint.exists() or agent.poll() is not None, 120)
    workers = Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()
    os.kill(int(workers[-1]), signal.SIGKILL)
    succeeds(agent)
    first, second = check_one_run(tmp_path / "run", 2, 100)
    assert (first["status"], second["status"]) == ("incomplete", "closed") and second["resume_step"] >= 10


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI's mpirun is not on PATH")
@pytest.mark.skipif(not has_namespaces(), reason="mpirun is only run where it has no network but loopback")
def test_mpirun(tmp_path, launch):
    env = dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")
    env |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    succeeds(launch(LAUNCHERS / "mpirun.sh", "run", "--steps", 11, env=env))
    assert [launch["status"] for launch in check_one_run(tmp_path / "run", 2, 11)] == ["closed"]


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="ray[train] is not installed")
@pytest.mark.skipif(not has_namespaces(), reason="Ray is only run where it has no network but loopback")
def test_ray_train(tmp_path, launch):
    # Without this file Ray asks the clouds' metadata services where it is, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as short:  # for its sockets
        env = {"HOME": str(tmp_path), "RAY_TMPDIR": short, "RAY_ADDRESS": "local", "RAY_USAGE_STATS_ENABLED": "0"}
        env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # the node's address is then 127.0.0.1, with no probing
        script = """
            import os, runpy, sys, ray
            ray.init(num_cpus=3, include_dashboard=False, object_store_memory=100 << 20, _node_ip_address="127.0.0.1")
            sys.argv.pop(0)
            sys.path.insert(0, os.path.dirname(sys.argv[0]))
            runpy.run_path(sys.argv[0], run_name="__main__")
        """
        command = [jobs.write_script(tmp_path, script), LAUNCHERS / "ray_train.py", "run", "--steps", 11]
        succeeds(launch(sys.executable, *command, env=env), timeout=360)
    assert [launch["status"] for launch in check_one_run(tmp_path / "run", 2, 11)] == ["closed"]


def test_the_signal_that_the_slurm_example_asks_for_closes_the_run(tmp_path, launch):
    name, seconds = re.search(
        r"^#SBATCH --signal=(\w+)@(\d+)$", (LAUNCHERS / "slurm.sbatch").read_text(), re.M
    ).groups()
    assert int(seconds) > TIMEOUTS.wait
    checkpoint, env = tmp_path / "checkpoint.pt", {"RANKCAST_SINKS": "tensorboard"}
    rank = launch(sys.executable, LAUNCHERS / "train.py", "run", "--steps", 10**6, "--checkpoint", checkpoint, env=env)
    jobs.wait_for(lambda: checkpoint.exists() or rank.poll() is not None, 120)
    rank.send_signal(signal.Signals[f"SIG{name}"])
    assert rank.wait(60) != 0
    # SLURM would kill the daemon now, so all must be done.
    manifest = json.loads((tmp_path / "run/run.json").read_text())
    assert manifest["launches"][0]["status"] != "running" and not (tmp_path / "run/.rankcast/daemon.json").exists()
    assert len(Reader(tmp_path / "run").scalars("train/loss")) > 9


SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes={host} Default=YES
"""


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))), reason="no SLURM on PATH")
@pytest.mark.skipif(not has_namespaces(), reason="SLURM is only run where it has no network but loopback")
def test_sbatch_on_a_real_one_node_slurm(tmp_path, launch):
    (tmp_path / "slurm.conf").write_text(SLURM_CONF.format(host=socket.gethostname().split(".")[0], folder=tmp_path))
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # which does nothing until a plugin uses it
    (tmp_path / "spool").mkdir()
    env, munge = {"SLURM_CONF": str(tmp_path / "slurm.conf")}, tmp_path / "munge"
    subprocess.run(["mungekey", f"--keyfile={munge}.key"], check=True)
    files = [f"--{kind}-file={munge}.{kind}" for kind in ("key", "pid", "seed")]
    launch("munged", "--foreground", "--force", f"--socket={munge}.socket", *files)
    jobs.wait_for((tmp_path / "munge.socket").exists)
    launch("slurmctld", "-D", env=env)
    launch("slurmd", "-D", env=env)
    flags = ["--wait", "--nodes=1", f"--output={tmp_path}/job.log"]
    succeeds(launch("sbatch", *flags, "slurm.sbatch", tmp_path / "run", "--steps", 11, env=env, cwd=LAUNCHERS))
    assert [launch["status"] for launch in check_one_run(tmp_path / "run", 2, 11)] == ["closed"]


def test_the_kubernetes_manifest_fits_the_schemas_and_the_daemon(tmp_path):
    validation, yaml = pytest.importorskip("kubernetes_validate"), pytest.importorskip("yaml")
    resources = list(yaml.safe_load_all((LAUNCHERS / "kubernetes.yaml").read_text()))
    for resource in resources:
        validation.validate(resource, validation.latest_version(), strict=True)
    settings, service, daemon, _, job = resources
    found = config_file.parse(settings["data"]["rankcast.toml"], tmp_path)
    (container,), (trainer,) = (it["spec"]["template"]["spec"]["containers"] for it in (daemon, job))
    ports = {"ranks": int(found.listen[0].rpartition(":")[2]), "http": found.http[1]}
    assert ports == {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {port["name"]: port["port"] for port in service["spec"]["ports"]}
    assert {"name": "RANKCAST_ADDRESS", "value": f"tcp://rankcast:{ports['ranks']}"} in trainer["env"]
    mounted = {mount["mountPath"] for mount in container["volumeMounts"]}
    assert {str(found.root), f"{found.keys}/server.key_secret", f"{found.keys}/allowed"} <= mounted
