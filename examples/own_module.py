"""A network of your own under the paper's fair protocol, beside its MLP, in about 20 seconds."""

import torch

import learn


class Sine(torch.nn.Module):
    """From (points, inputs), which are x and then t, to (points, 1)."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.first, self.last = torch.nn.Linear(inputs, 64), torch.nn.Linear(64, 1)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        return self.last(torch.sin(2 * self.first(points)))


sweep = {"problem": "burgers", "model": ["sine", "mlp"], "seed": [0, 1, 2], "steps": 400}
report = learn.run_experiment(sweep, "runs/own-module", modules={"sine": Sine})

checkpoint = report.parent / "checkpoints" / "burgers-sine-ssv-seed0.safetensors"
print(report, "u(t = 1, x = -1) =", learn.load_model(checkpoint, module=Sine).predict(1, -1))
