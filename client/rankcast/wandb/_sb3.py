"""`wandb.integration.sb3`. Stable-Baselines3's figures arrive by `sync_tensorboard`, and this adds the rest."""

import os
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback  # type: ignore[import-not-found, unused-ignore]

from rankcast.wandb import _current


class WandbCallback(BaseCallback):  # type: ignore[misc, unused-ignore]
    """Records the algorithm's settings, watches its policy, and writes `model.zip` into `model_save_path`.

    That is written at the end, and every `model_save_freq` steps if that is given.
    """

    def __init__(
        self,
        verbose: int = 0,
        model_save_path: Any = None,
        model_save_freq: int = 0,
        gradient_save_freq: int = 0,
        log: str | None = "all",
    ) -> None:
        super().__init__(verbose)
        self._run = _current.require("WandbCallback")
        if model_save_freq and model_save_path is None:
            raise ValueError("model_save_freq is given without model_save_path; pass a folder for the model")
        self.model_save_path, self.model_save_freq = model_save_path, model_save_freq
        self.gradient_save_freq, self.log = gradient_save_freq, log
        self.path = None if model_save_path is None else os.path.join(model_save_path, "model.zip")
        if model_save_path is not None:
            os.makedirs(model_save_path, exist_ok=True)

    def _init_callback(self) -> None:
        settings = {name: it if type(it) in (int, float) else str(it) for name, it in vars(self.model).items()}
        self._run.config.setdefaults({"algo": type(self.model).__name__} | settings)
        self._run.watch(self.model.policy, log=self.log and "all", log_freq=self.gradient_save_freq)

    def _on_step(self) -> bool:
        if self.model_save_freq > 0 and not self.n_calls % self.model_save_freq:
            self.save_model()
        return True

    def _on_training_end(self) -> None:
        self.save_model()

    def save_model(self) -> None:
        if self.path is not None:
            self.model.save(self.path)
            self._run.save(self.path, glob=False)
