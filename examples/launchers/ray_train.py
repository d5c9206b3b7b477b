"""The job of train.py under Ray Train.

python ray_train.py /shared/runs/example --workers 4
"""

import argparse
from pathlib import Path

import ray
import train
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()

    # Each Ray worker has a working directory of its own, so a relative path would split the run.
    run_dir = args.run_dir.absolute()
    ray.cloudpickle.register_pickle_by_value(train)  # so that the workers need no copy of train.py
    TorchTrainer(
        lambda: train.train(run_dir, args.steps),
        scaling_config=ScalingConfig(num_workers=args.workers),
        run_config=RunConfig(storage_path=str(run_dir.parent / "ray")),
    ).fit()
