"""Reference solutions of PDEs to a stated tolerance, on CPU or GPU, stored as zarr."""

from typing import TYPE_CHECKING

from solvers.errors import InputError
from solvers.lazy import lazy_exports

if TYPE_CHECKING:
    from solvers import exact
    from solvers.api import generate, open_dataset, solve
    from solvers.data.dataset import Dataset
    from solvers.loading import load_spec
    from solvers.spec import Spec

__all__ = [
    "Dataset", "InputError", "Spec", "exact", "generate", "load_spec", "open_dataset", "solve",
]  # fmt: skip

__getattr__ = lazy_exports(
    __name__,
    {
        "Dataset": "data.dataset",
        "Spec": "spec",
        "exact": "exact",
        "generate": "api",
        "load_spec": "loading",
        "open_dataset": "api",
        "solve": "api",
    },
)
