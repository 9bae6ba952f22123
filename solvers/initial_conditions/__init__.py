"""Initial data: the kinds that a spec may name, and the profiles that they draw."""

from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Discriminator, Tag

from solvers.initial_conditions.external import File, Function
from solvers.initial_conditions.gaussians import Dome, Gaussians, RandomGaussians
from solvers.initial_conditions.profiles import InitialConditionConfig
from solvers.initial_conditions.random_fields import GaussianProcess, RandomField, RandomVelocity
from solvers.initial_conditions.sines import PdebenchSines, RandomSines, Sines
from solvers.initial_conditions.steps import RandomSteps, Steps

_SOURCES: tuple[type[InitialConditionConfig], ...] = (
    Gaussians, Steps, Dome, Sines, RandomGaussians, RandomSteps, RandomSines, PdebenchSines,
    RandomField, RandomVelocity, GaussianProcess, File, Function,
)  # fmt: skip
KINDS = {source.model_fields["kind"].default: source for source in _SOURCES}


def _kind_tag(table: Any) -> str:
    kind = table.get("kind") if isinstance(table, dict) else getattr(table, "kind", None)
    return f"<{kind}>".lower()


if TYPE_CHECKING:
    Initial = Any
else:
    Initial = Annotated[
        reduce(or_, (Annotated[source, Tag(f"<{kind}>")] for kind, source in KINDS.items())),
        Discriminator(
            _kind_tag,
            custom_error_type="kind",
            custom_error_message=f"needs a kind of {', '.join(KINDS)}",
        ),
    ]
