"""Train the FNO of `neuraloperator` on a periodic dataset, straight from its files.

pip install neuraloperator
"""

from collections.abc import Callable

import torch
from neuralop.models import FNO
from torch.utils.data import DataLoader

import learn
import solvers

spec = solvers.load_spec("fno-navier-stokes", ["samples=40", "times={start=1, stop=12, count=12}"])
pairs = learn.Trajectories(solvers.generate(spec, "fno.zarr"), frames=2)
train, test = pairs.split(0.8, 0.2)

torch.manual_seed(0)
model = FNO(n_modes=(12, 12), hidden_channels=16, in_channels=1, out_channels=1)
optimizer = torch.optim.Adam(model.parameters(), 3e-3)


def relative_error(predict: Callable, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    now, later = batch["field"].float().split(1, dim=1)
    return ((predict(now) - later).flatten(1).norm(dim=1) / later.flatten(1).norm(dim=1)).mean()


for _ in range(6):
    for batch in DataLoader(train, batch_size=8, shuffle=True):
        optimizer.zero_grad()
        relative_error(model, batch).backward()
        optimizer.step()

with torch.no_grad():
    (held_out,) = DataLoader(test, batch_size=len(test))
    print(f"relative error of the next frame: {relative_error(model, held_out):.3f}")
    print(f"if nothing changed: {relative_error(lambda now: now, held_out):.3f}")
