"""The spec: everything that decides a dataset's values."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Discriminator, Field, Tag, field_validator, model_validator

from solvers.domain import Domain, DomainKind
from solvers.equations import EQUATIONS, Equation, known_name
from solvers.initial_conditions import Initial, RandomSteps, Sines, Steps
from solvers.initial_conditions.problems import InitialValueProblems
from solvers.initial_conditions.streams import RandomStreams
from solvers.settings import Count, Finite, Number, Positive, Range, Settings, Whole, lowered

MAX_FRAMES = 100_000
MAX_STEPS = 5_000_000
MAX_TIME = 1e30
MAX_RESOLUTION = {1: 2**22, 2: 8192}
DEFAULT_TOLERANCE = {"float32": 1e-4, "float64": 1e-8}
TIGHTEST_TOLERANCE = {"float32": 1e-6, "float64": 1e-12}
# Errors at a front fall slowly with the cells' size.
POROUS_TOLERANCE, TIGHTEST_POROUS_TOLERANCE = 1e-3, {2: 1e-5, 3: 5e-4}

Time = Annotated[Finite, Field(ge=0)]
Points = Annotated[Count, Field(ge=16)]
Viscosity = Annotated[
    Annotated[Positive, Tag("<fixed>")] | Annotated[Range[Positive], Tag("<drawn>")],
    Discriminator(lambda given: "<drawn>" if isinstance(given, list | tuple) else "<fixed>"),
]


class TimeRange(Settings):
    start: Time = 0.0
    stop: Positive
    count: Annotated[Count, Field(ge=2, le=MAX_FRAMES)]
    spacing: Literal["linear", "log"] = "linear"

    def expand(self) -> list[float]:
        if self.spacing == "log" and self.start == 0:
            raise ValueError("log spacing needs a start above 0")
        space = np.geomspace if self.spacing == "log" else np.linspace
        # Rounded so that 0.3 is stored as the 0.3 that people type, not 0.30000000000000004.
        inner = [float(f"{t:.14g}") for t in space(self.start, self.stop, self.count)[1:-1]]
        return [self.start, *inner, self.stop]


class Spec(Settings):
    """docs/specs.md explains each key."""

    equation: Annotated[str, AfterValidator(known_name)]
    domain: DomainKind = "unbounded"
    length: Positive | None = None
    dimensions: Literal[1, 2] | None = None
    exponent: Literal[2, 3] | None = None
    viscosity: Viscosity = 1.0
    drag: Annotated[Number, Field(ge=0)] = 0.0
    forcing: Sines | None = None
    warmup: Time = 0.0
    times: Annotated[tuple[Time, ...], Field(min_length=1, max_length=MAX_FRAMES)]
    samples: Count = 1
    seed: Annotated[Whole, Field(ge=0)] = 0
    dtype: Literal["float32", "float64"] = "float64"
    tolerance: Annotated[Positive, Field(lt=1)] = DEFAULT_TOLERANCE["float64"]
    resolution: Points | None = None
    time_step: Positive | None = None
    caveat: Annotated[str, Field(min_length=1)] | None = None
    store_resolution: Points | None = None
    headroom: Annotated[Finite, Field(ge=1, le=100)] = 1.1
    compression: Annotated[bool, Field(strict=True)] = False
    samples_per_file: Annotated[Count, Field(le=65536)] | None = None
    initial: Initial

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, table: Any) -> Any:
        if isinstance(table, dict) and lowered(table.get("equation")) == "porous-medium":
            table = {"tolerance": POROUS_TOLERANCE, "exponent": 2, **table}
        if isinstance(table, dict) and lowered(table.get("dtype")) == "float32":
            table = {"tolerance": DEFAULT_TOLERANCE["float32"], **table}
        if isinstance(table, dict) and callable(table.get("initial")):
            table = {**table, "initial": {"kind": "function", "function": table["initial"]}}
        return table

    @field_validator("times", mode="before")
    @classmethod
    def _expand_ranges(cls, given: Any) -> list[Any]:
        times: list[Any] = []
        given = given.tolist() if isinstance(given, np.ndarray) else given
        for item in given if isinstance(given, list | tuple) else [given]:
            if isinstance(item, dict):
                first, *rest = TimeRange.parse(item, "in a range").expand()
                times += rest if times[-1:] == [first] else [first, *rest]
            else:
                times.append(item)
            if len(times) > MAX_FRAMES:
                raise ValueError(f"at most {MAX_FRAMES:,} frames can be stored")
        return times

    @model_validator(mode="after")
    def _check_porous_medium(self) -> Self:
        if (self.equation == "porous-medium") != bool(self.exponent):
            raise ValueError("porous-medium has an exponent, and no other equation does")
        if self.exponent and (self.resolution or self.time_step):
            raise ValueError("porous-medium takes no resolution or time_step")
        if self.exponent and self.tolerance < (least := TIGHTEST_POROUS_TOLERANCE[self.exponent]):
            raise ValueError(f"the tightest tolerance for exponent {self.exponent} is {least:g}")
        return self

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        for earlier, later in zip(self.times, self.times[1:], strict=False):
            if self.warmup + later <= self.warmup + earlier:
                cause = " (in rounding, once warmup is added)" * (later > earlier)
                raise ValueError(f"times must increase, but {later:g} follows {earlier:g}{cause}")
        if self.warmup + self.times[-1] > MAX_TIME:
            raise ValueError(f"times are at most {MAX_TIME:g}")
        steps = (self.warmup + self.times[-1]) / (self.time_step or np.inf)
        if steps > MAX_STEPS and self.equation != "heat":  # which takes none
            raise ValueError(
                f"this needs {steps:.0e} steps and the limit is {MAX_STEPS:.0e}: raise time_step"
            )
        if self.tolerance < (tightest := TIGHTEST_TOLERANCE[self.dtype]):
            raise ValueError(
                f"tolerance {self.tolerance:g} is out of reach for dtype {self.dtype}, "
                f"whose tightest is {tightest:g}"
            )
        for key in ("resolution", "store_resolution"):
            points, most = getattr(self, key) or 0, MAX_RESOLUTION[self.physics.dimensions]
            if points > most or self.space.cells(points) % 2:
                raise ValueError(f"{key} must be even and at most {most}")
        return self

    @model_validator(mode="after")
    def _check_problem(self) -> Self:
        physics, initial, space = self.physics, self.initial, self.space
        if self.dimensions not in (None, physics.dimensions):
            raise ValueError(f"{self.equation} is {physics.dimensions}D")
        if self.domain not in physics.domains:
            name = f"{self.equation} in {physics.dimensions}D"
            raise ValueError(f"the domain of {name} is {' or '.join(physics.domains)}")
        if (self.length is None) != (self.domain == "unbounded"):
            raise ValueError("a periodic or dirichlet domain has a length, and no other does")
        if self.warmup and self.domain != "periodic":
            raise ValueError("warmup needs a periodic domain")
        if (self.drag or self.forcing) and self.scheme != "periodic navier-stokes":
            raise ValueError("drag and forcing are for periodic navier-stokes")
        if self.forcing:
            self.forcing.check(space)
            if not all(any(term.wavenumber) for term in self.forcing.terms):
                raise ValueError("a forcing of wavenumber 0 is not the curl of any periodic force")

        if physics.dimensions not in initial.dimensions:
            raise ValueError(
                f"initial kind {initial.kind} is {initial.dimensions[0]}D, "
                f"and {self.equation} is {physics.dimensions}D"
            )
        if self.domain not in initial.domains:
            domains = " or ".join(initial.domains)
            raise ValueError(f"initial kind {initial.kind} needs a domain that is {domains}")
        initial.check(space)
        return self

    @property
    def physics_name(self) -> str:
        if self.exponent:
            return f"{self.equation}-{self.exponent}"
        return "heat-2d" if (self.equation, self.dimensions) == ("heat", 2) else self.equation

    @property
    def physics(self) -> Equation:
        return EQUATIONS[self.physics_name]

    @property
    def space(self) -> Domain:
        return Domain(self.domain, self.physics.dimensions, self.length or 0.0)

    @property
    def scheme(self) -> str:
        # A fixed grid may be too coarse for a shock, which only a limiter then keeps clean.
        fixed = "fixed " if self.resolution and self.equation == "burgers" else ""
        if self.domain != "periodic" or self.equation == "heat":
            return fixed + self.physics_name
        return f"{fixed}periodic {self.equation}"

    @property
    def equation_in_words(self) -> str:
        sources = " - drag * w" * bool(self.drag) + " + forcing" * bool(self.forcing)
        return self.physics.words.format(domain=self.space.words, sources=sources)

    @property
    def stores_initial_data(self) -> bool:
        return self.warmup + self.times[0] == 0

    @property
    def starts_with_jumps(self) -> bool:
        return isinstance(self.initial, Steps | RandomSteps) and not self.warmup

    @property
    def varies(self) -> bool:
        """Whether samples differ."""
        return self.initial.varies or isinstance(self.viscosity, tuple)

    def draw_problems(
        self, samples: Sequence[int] | np.ndarray, streams_type: type[RandomStreams] = RandomStreams
    ) -> InitialValueProblems:
        """Return the problems of `samples`. Each depends on the spec and its number alone."""
        indices = np.asarray(samples, int)
        profiles = self.initial.draw_profiles(streams_type(self.seed, indices), self.space)
        viscosity = self.draw_viscosities(indices, streams_type)
        return InitialValueProblems(indices, profiles, viscosity, self.space)

    def draw_viscosities(
        self, samples: np.ndarray, streams_type: type[RandomStreams] = RandomStreams
    ) -> np.ndarray:
        if not isinstance(self.viscosity, tuple):
            return np.full(len(samples), self.viscosity)
        # From a stream of its own, so that drawing it leaves the initial data as they were.
        streams = streams_type(self.seed, samples, (1,))
        return np.exp(streams.draw_uniform(*np.log(self.viscosity)))

    def replace(self, **changes: Any) -> "Spec":
        from solvers.loading import load_spec

        return load_spec({**dict(self), **changes})

    def variant(self, **changes: Any) -> "Spec":
        """For changes that need no checking. It does not need the initial data's source."""
        return self.model_copy(update=changes)

    def without_fixed_discretization(self, **changes: Any) -> "Spec":
        return self.variant(resolution=None, time_step=None, **changes)

    def differences(self, other: "Spec") -> list[str]:
        """The keys in which two specs differ. A file is known by its contents, not its place."""
        ignored: Any = {"initial": {"path"}}
        mine, theirs = (spec.model_dump(exclude=ignored) for spec in (self, other))
        return [key for key in mine if mine[key] != theirs[key]]
