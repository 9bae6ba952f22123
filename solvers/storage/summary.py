"""A dataset in a few lines of text."""

import math

from rich.filesize import decimal

from solvers.storage.store import StoredDataset


def describe(dataset: StoredDataset) -> str:
    spec, times, shards = dataset.spec, dataset.times, dataset.shards
    shape = (len(dataset), len(times), *shards.space)
    size = decimal(math.prod(shape) * shards.dtype.itemsize)
    drawn = isinstance(spec.viscosity, tuple)
    viscosity = ("log-uniform from %g to %g" if drawn else "%g") % spec.viscosity
    lines = {
        "dataset": dataset.path,
        "equation": spec.equation_in_words,
        "viscosity": viscosity + f", drag {spec.drag:g}" * bool(spec.drag),
        "initial": f"{spec.initial.kind}, {len(dataset):,} sample(s), seed {spec.seed}",
        "times": f"{len(times):,} frame(s) from {times[0]:g} to {times[-1]:g}"
        + f", after a warm-up of {spec.warmup:g}" * bool(spec.warmup),
        "field": f"{shape} {spec.dtype}, {size}" + " before compression" * shards.compressed,
        "variables": _variables(dataset),
        **(_quality(dataset) if dataset.complete else {}),
        "caveat": spec.caveat,
        "device": dataset.device,
    }
    return "\n".join(f"{name:<11}{value}" for name, value in lines.items() if value)


def _variables(dataset: StoredDataset) -> str:
    similarity, quantity = dataset.layout.similarity, dataset.spec.physics.quantity
    if dataset.spec.domain != "unbounded":
        return f"{quantity} = field, at x = i * {dataset.layout.spacing:.6g}"
    growth = f"(1 + t/{similarity.time_origin:.4g})"
    center = ", ".join(f"{round(axis, 6) + 0:.4g}" for axis in similarity.center)
    return (
        f"{quantity} = field / {growth}^{similarity.alpha:g} "
        f"at x = ({center}) + xi * {growth}^{similarity.beta:g}"
    )


def _quality(dataset: StoredDataset) -> dict[str, str]:
    spec, (mean, variance) = dataset.spec, dataset.moments()
    # No grid holds a jump, and the initial data are exact anyway.
    solved = slice(int(spec.stores_initial_data and len(spec.times) > 1), None)

    def worst(name: str) -> str:
        return f"{max(part[:, solved].max() for part in dataset.table_parts(name)):.1e}"

    promise = "no tolerance" if spec.caveat else f"tolerance {spec.tolerance:g}"
    return {
        "values": f"mean {mean:.4g}, standard deviation {math.sqrt(variance):.4g}",
        "error": f"{worst('error')} at worst (estimated), {promise}",
        "quality": f"at worst: drift {worst('drift')}, spectral tail {worst('spectral_tail')}, "
        f"edge mass {worst('edge_mass')}",
    }
