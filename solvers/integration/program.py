"""The integrator's program for a scheme: every stage of one step of both runs, in order."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from solvers.backends.programs import START, Direction, Program, Stage, Transform
from solvers.integration.controller import close_sample, control_sample, finish_regrid, open_sample
from solvers.integration.etdrk4 import apply_linear_step, define_preparation, define_update
from solvers.integration.measurement import store_trial, sum_bands, sum_bins, sum_rows, sum_tiles
from solvers.integration.records import (
    CLOSE,
    COARSE,
    END_FRAME,
    FINE,
    LOAD,
    MEASURE,
    MIDDLE_FRAME,
    REGRID,
    SAVE,
    STATE,
    STEP,
    UNEVEN_STEP,
)
from solvers.integration.regridding import list_regridding_steps
from solvers.integration.transfer import load_source, save_state, write_snapshot
from solvers.schemes import Scheme

RUNS = FINE, COARSE


@cache
def build_program(scheme: Scheme, is_periodic: bool) -> Program:
    steps: list[Stage | Transform] = [Stage(open_sample, (), START, is_serial=True)]
    steps += [Stage(load_source, (run,), LOAD) for run in RUNS]
    if not is_periodic:
        for run in RUNS:
            steps += list_regridding_steps(run, scheme.dimensions)
        steps.append(Stage(finish_regrid, (), REGRID, is_serial=True))

    prepare_step = define_preparation(scheme)
    steps += [
        Stage(prepare_step, (FINE, False), STEP),
        *_iterate_step(scheme, FINE, is_second=False),
        Stage(write_snapshot, (True,), MIDDLE_FRAME),
        Stage(prepare_step, (FINE, True), UNEVEN_STEP),
        *_iterate_step(scheme, FINE, is_second=True),
        Stage(prepare_step, (COARSE, False), STEP),
        *_iterate_step(scheme, COARSE, is_second=False),
        Stage(write_snapshot, (False,), END_FRAME),
        Stage(sum_rows, (), MEASURE),
        *[Stage(sum_tiles, (), MEASURE)] * (scheme.dimensions - 1),
        Stage(sum_bands, (), MEASURE),
    ]
    if not is_periodic:
        steps += [
            Stage(store_trial, (), MEASURE),
            Transform(Direction.INVERSE, FINE, condition=MEASURE),
            Stage(sum_bins, (FINE, 0), MEASURE),
        ]
    steps.append(Stage(control_sample, (), LOAD | STEP, is_serial=True))
    steps += [Stage(save_state, (run,), SAVE) for run in RUNS]
    steps.append(Stage(close_sample, (), CLOSE, is_serial=True))
    return Program("integrate", scheme.dimensions, tuple(steps), STATE.itemsize)


def _iterate_step(scheme: Scheme, run: int, is_second: bool) -> Iterator[Stage | Transform]:
    if scheme.load_term is None:
        yield Stage(apply_linear_step, (run,), STEP)
        return
    for stage in range(4):
        yield from (replace(step, condition=STEP) for step in scheme.list_steps(run))
        yield Stage(define_update(scheme), (run, stage, is_second), STEP)
