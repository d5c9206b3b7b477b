"""Every job. What a line leaves open is drawn from the seed and the job's name, so it is the same when run alone."""

import random

from rankcast_core.runfolder.alerts import CRASH, NONFINITE, SPIKE, STALL, STRAGGLER
from tests.faults.job import Job

SHARDED, NORM, BATCH_NORM = {"wrap": "fully_shard"}, {"logs_norm": True}, {"batch_norm": True}
REMOTE, WRITER, WORKERS = {"remote": True}, {"writer": True}, {"loader_workers": 1}
DEFAULT_TIMEOUT = {"stall_timeout": None}

# `who` is "one", "zero", "two" or "all". A pair of numbers is a range to draw from.
FAULTS = {
    "nonfinite": (
        {"fault": "nan", "kinds": (NONFINITE,), "target": "nonfinite", "step": (20, 70)},
        {
            "nan": {},
            "nan-cold": {"cold": True, "world_size": 2},
            "nan-rank-0": {"who": "zero"} | NORM,
            "nan-batch-norm": BATCH_NORM | NORM,
            "nan-sharded": SHARDED | NORM,
            "nan-remote": REMOTE | WORKERS,
            "nan-writer": WRITER,
            "nan-sparse": {"log_every": 5},
            "nan-between-logs": {"log_every": 5, "is_traceable": False},
            "nan-two": {"who": "two"},
            "nan-all": {"who": "all"} | NORM,
            "infinite-input": {"fault": "infinite_input"} | SHARDED | REMOTE,
            "infinite-target": {"fault": "infinite_target"} | NORM,
        },
    ),
    "spike": (
        {"fault": "scaled_target", "kinds": (SPIKE,), "target": "spike", "step": (110, 170), "size": (5.0, 30.0)},
        {
            "target": {},
            "input": {"fault": "scaled_input", "size": (10.0, 30.0)} | NORM,
            "rank-0": {"who": "zero"} | BATCH_NORM,
            "sharded": SHARDED | NORM,
            "remote": REMOTE | NORM,
            "writer": WRITER | WORKERS,
            "two": {"who": "two"} | NORM,
            "all": {"who": "all"} | NORM,
        },
    ),
    "quarter": (
        {"fault": "slow", "kinds": (STRAGGLER,), "target": "quarter", "step": (30, 90), "size": (0.25, 0.28)},
        {
            "loader": {},
            "worker": WORKERS,
            "python": {"fault": "burn", "place": "update"} | NORM,
            "forward": {"place": "forward"} | BATCH_NORM,
            "backward": {"place": "backward"} | REMOTE,
            "rank-0": {"who": "zero", "log_every": 10},
            "sharded": {"place": "forward"} | SHARDED,
            "writer": WRITER,
            "two": {"who": "two"},
            "all": {"who": "all", "kinds": ()},
        },
    ),
    "tenth": (
        {"fault": "slow", "kinds": (STRAGGLER,), "target": "tenth", "step": (30, 90), "size": (0.10, 0.12)},
        {
            "loader": BATCH_NORM,
            "python": {"fault": "burn"},
            "forward": {"place": "forward", "who": "zero"} | REMOTE,
            "backward": {"place": "backward", "log_every": 5},
            "sharded": SHARDED,
        },
    ),
    "hang": (
        {"fault": "sleep", "kinds": (STALL,), "target": "stall", "step": (20, 70), "stall_timeout": (3, 5)},
        {
            "sleep": {},
            "rank-0": {"who": "zero", "place": "update"} | BATCH_NORM,
            "forward": {"fault": "stuck", "place": "forward"} | SHARDED,
            "backward": {"place": "backward", "world_size": 2},
            "worker": WORKERS,
            "deadlock": {"fault": "deadlock", "log_every": 5} | REMOTE,
            "busy-loop": {"fault": "spin", "place": "forward"},
            "gil": {"fault": "hold_gil"},
            "gil-remote": {"fault": "hold_gil", "place": "forward"} | REMOTE | SHARDED,
            "sigstop": {"fault": "sigstop"},
            "extra-collective": {"fault": "extra_barrier", "world_size": (3, 4)},
            "skipped-collective": {"fault": "skip_barrier", "habits": ("barrier",), "world_size": (3, 4)},
            "two": {"who": "two"},
            "all": {"who": "all"},
            "default": DEFAULT_TIMEOUT | NORM,
            "default-writer": {"fault": "deadlock"} | DEFAULT_TIMEOUT | WRITER,
            "default-gil": {"fault": "hold_gil", "who": "zero"} | DEFAULT_TIMEOUT,
            "timed-out": {"collective_timeout": 10},
            "timed-out-early": {"collective_timeout": 8, "kinds": (STALL, CRASH)} | DEFAULT_TIMEOUT | SHARDED,
            "timed-out-gil": {"fault": "hold_gil", "collective_timeout": 10} | REMOTE,
            "terminated": {"terminate_after": 10},
            "terminated-early": {"terminate_after": 10, "kinds": (STALL, CRASH)} | DEFAULT_TIMEOUT,
        },
    ),
    "crash": (
        {"fault": "exception", "kinds": (CRASH,), "target": "crash", "step": (20, 70)},
        {
            "exception": {},
            "exception-cold": {"cold": True, "world_size": 2},
            "exception-rank-0": {"who": "zero", "place": "forward"} | BATCH_NORM,
            "exception-backward": {"place": "backward"} | SHARDED,
            "exception-worker": WORKERS,
            "exception-remote": {"log_every": 5} | REMOTE,
            "exception-writer": WRITER,
            "exception-two": {"who": "two"},
            "exception-all": {"who": "all"},
            "connection-error": {"fault": "connection_error"},
            "sigkill": {"fault": "sigkill"},
            "sigkill-rank-0": {"fault": "sigkill", "who": "zero", "place": "backward"} | SHARDED,
            "sigkill-remote": {"fault": "sigkill"} | REMOTE,
            "sigkill-workers": {"fault": "sigkill", "place": "forward"} | WORKERS | BATCH_NORM,
            "segfault": {"fault": "segfault", "place": "forward"},
            "abort": {"fault": "abort", "place": "update"} | WRITER,
            "os-exit": {"fault": "hard_exit"},
            "sys-exit": {"fault": "sys_exit"} | NORM,
        },
    ),
    "terminated": (
        {"fault": "nothing", "who": "all", "step": (40, 90), "terminate_after": (0.0, 1.0)},
        {"ddp": {}, "sharded-remote": SHARDED | REMOTE},
    ),
}

# `seconds` is the time in steps, without the pauses.
HEALTHY = {
    "two-minutes": {"seconds": 120, "world_size": 4} | NORM,
    "noisy-loss": {"seconds": 30, "batch_size": 8, "step_seconds": 0.04},
    "noisy-norm": {"batch_size": 8, "step_seconds": 0.04} | NORM | BATCH_NORM,
    "uneven-data": {"habits": ("uneven data",), "world_size": 4},
    "warm-up": {"habits": ("warm-up",), "step_seconds": 0.04} | NORM,
    "restarts": {"habits": ("restarts",), "step_seconds": 0.04} | NORM | WRITER,
    "counter": {"habits": ("counter",), "step_seconds": 0.04},
    "checkpoint": {"seconds": 30, "habits": ("checkpoint",), "pause": 2},
    "checkpoint-barrier": {"seconds": 30, "habits": ("checkpoint", "barrier"), "pause": 1} | REMOTE,
    "evaluation": {"habits": ("evaluation",), "pause": 2},
    "evaluation-rank-0": {"seconds": 30, "habits": ("evaluation on rank 0", "barrier"), "pause": 3},
    "compilation": {"habits": ("compilation",), "pause": 75, "seconds": 8},
    "compilation-sharded": {"habits": ("compilation",), "pause": 10} | SHARDED,
    "pipeline": {"seconds": 25, "wrap": "pipeline", "world_size": 4},
    "pipeline-norms": {"seconds": 35, "wrap": "pipeline", "world_size": 2} | NORM,
    "one-rank": {"world_size": 1, "wrap": "none"} | NORM,
    "only-rank-0-logs": {"seconds": 30, "habits": ("only rank 0 logs",), "log_every": 10},
    "overflow": {"habits": ("overflow",), "infos": 1} | NORM,
    "first-overflow": {"habits": ("first overflow",), "infos": 1, "seconds": 8} | NORM | REMOTE,
    "long-evaluation": {"habits": ("evaluation",), "pause": 65, "infos": 1, "seconds": 12},
    "long-evaluation-rank-0": {"habits": ("evaluation on rank 0", "barrier"), "pause": 65, "infos": 1, "seconds": 12},
    "sharded": {"seconds": 30} | SHARDED | NORM,
    "workers": {"seconds": 30} | WORKERS | BATCH_NORM,
}


def _draw(seed, name, options):
    rng = random.Random(f"{seed} {name}")
    who = options.get("who", "one")
    fields = {"seed": (0, 10**6), "world_size": 4 if who == "two" else (2, 4), "step_seconds": (0.05, 0.1)} | options
    for key, value in fields.items():
        if isinstance(value, tuple) and value and not isinstance(value[0], str):
            fields[key] = rng.randint(*value) if isinstance(value[0], int) else round(rng.uniform(*value), 3)
    fields.pop("who", None)
    if "fault" in fields:
        ranks = range(fields["world_size"])
        chosen = {"one": [rng.choice(ranks)], "zero": [0], "two": rng.sample(ranks, 2), "all": ranks}
        fields["culprits"] = tuple(chosen[who])
        fields["step"] -= fields["step"] % fields.get("log_every", 1) + (not fields.get("is_traceable", True))
    else:
        fields["steps"] = round(fields.pop("seconds", 15) / fields["step_seconds"])
    return Job(name, **fields)


def draw(seed):
    jobs = [_draw(seed, f"healthy-{name}", options) for name, options in HEALTHY.items()]
    for group, (shared, cases) in FAULTS.items():
        jobs += [_draw(seed, f"{group}-{name}", shared | options) for name, options in cases.items()]
    return jobs
