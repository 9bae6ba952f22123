"""Networks trained on selfsim's datasets, in physical or self-similar variables."""

from typing import TYPE_CHECKING

from solvers.lazy import lazy_exports

if TYPE_CHECKING:
    from learn.checkpoint import load_model, save_model
    from learn.experiments.run import run_experiment
    from learn.models.base import ModelConfig
    from learn.models.model import Model, paired_models, seeded_model
    from learn.sampler import Sampler
    from learn.scoring import Scorer
    from learn.tensors import frames_tensor
    from learn.training.loop import train
    from learn.training.trainee import Recipe
    from learn.trajectories import Trajectories, prefetch
    from learn.window import Window

__all__ = [
    "Model", "ModelConfig", "Recipe", "Sampler", "Scorer", "Trajectories", "Window",
    "frames_tensor", "load_model", "paired_models", "prefetch", "run_experiment", "save_model",
    "seeded_model", "train",
]  # fmt: skip

__getattr__ = lazy_exports(
    __name__,
    {
        "Model": "models.model",
        "ModelConfig": "models.base",
        "Recipe": "training.trainee",
        "Sampler": "sampler",
        "Scorer": "scoring",
        "Trajectories": "trajectories",
        "Window": "window",
        "frames_tensor": "tensors",
        "load_model": "checkpoint",
        "paired_models": "models.model",
        "prefetch": "trajectories",
        "run_experiment": "experiments.run",
        "save_model": "checkpoint",
        "seeded_model": "models.model",
        "train": "training.loop",
    },
)
