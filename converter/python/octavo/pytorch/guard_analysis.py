"""Finds the export that serves the most input shapes, and the guards that the file has to store as size conditions.

torch.export follows one path through the model, and records a guard for each assumption about a size. Most guards do
not matter: they come from an operator's stride computation, or from `if width % 8: pad`, where padding by 0 changes
nothing. So each guard is evaluated at about 200 probe shapes, and at a few of those where it fails, the graph is
compared with the model itself. A guard is dropped only if they agree. Where the model's own code takes another branch,
it is exported there too. That gives another candidate graph, and the guards inside that branch, which are then treated
like the first graph's own.
"""

import collections
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ..errors import Error
from .capture import ExportError, Program
from .exported import is_exported
from .guards import Guard, InputSize
from .model_probe import Extent, ModelProbe

_MAX_EXPORT_COUNT = 6
_MAX_PIXEL_COUNT = 640 * 640  # of a probe that is run
_MAX_PROBE_SIZE = 1 << 16  # of a probe's batch, height or width
_MIN_MATCH_COUNT = 3  # of the comparisons that let a guard be dropped
_MAX_EXTRA_PROBE_COUNT = 6  # of each kind in _is_new_evidence
_MAX_ERROR_COUNT = 4  # for each guard, of the probes at which the model itself raises an error
_MIN_USUAL_SIZE = 8  # the graph may fail to serve a smaller image without a message
# One that needs padding, and one for models that do not pad. Most networks store their masks for 64 or less.
_ATTENTION_EXPORT_SIZES = ((67, 101), (96, 160))
_PROBE_SIZES = (*range(1, 18), 24, 31, 32, 127, 128, 255, 256, 257, 512, 720, 1024, 1081, 2048, 4097, 16384)


class BatchDependenceError(Error):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"{reason}, so one graph cannot serve every batch size. "
            "Octavo runs the items of a batch one by one, and all of them in the same way."
        )


@dataclass(frozen=True)
class Coverage:
    program: Program
    conditions: list[Guard]
    restriction: str  # why the graph differs from the model at a usual size, if it does
    has_other_sizes: bool


def _list_probe_sizes(programs: Sequence[Program]) -> list[int]:
    constants = {number for program in programs for guard in program.guards for number in guard.list_constants()}
    sizes = {size for number in constants for size in (number - 1, number, number + 1, 2 ** number.bit_length())}
    return sorted(size for size in {*sizes, *_PROBE_SIZES} if 0 < size <= _MAX_PROBE_SIZE)


def _list_extents(probe: ModelProbe, programs: Sequence[Program]) -> list[Extent]:
    """In order of preference: a tiny image is weak evidence, and a large one is slow."""
    batch_size, height, width = probe.export_extents[programs[0]]
    sizes = [(33 + index, 33 + (index * 27 + 10) % 64) for index in range(64)]  # every remainder of 64
    sizes += [(64, 64), (63, 63), (65, 65), (64, 65), (65, 64), (48, 96), (height, width)]
    sizes += [pair for size in _list_probe_sizes(programs) for pair in ((size, size), (size, width), (height, size))]
    sizes.sort(key=lambda size: (min(size) < _MIN_USUAL_SIZE, math.prod(size)))
    return [Extent(batch_size, *size) for size in dict.fromkeys(sizes)]


def _has_batch_branch(probe: ModelProbe, program: Program, guard: Guard) -> bool:
    """Whether `guard` fails at another batch size, and the model then continues or is too expensive to run."""
    batch_sizes = [*range(3, 1025), *_list_probe_sizes([program])]
    extents = [probe.export_extents[program]._replace(batch_size=size) for size in batch_sizes]
    valid_extents = (extent for extent in _list_extents(probe, [program]) if not probe.list_failures([guard], extent))
    extents += [extent._replace(batch_size=_MAX_PROBE_SIZE) for extent in valid_extents]
    failure = next((extent for extent in extents if probe.list_failures([guard], extent)), None)
    return bool(failure and (math.prod(failure) > _MAX_PIXEL_COUNT or probe.run_model(failure)))


def _check_batch_sizes(probe: ModelProbe, program: Program) -> None:
    """A file has no conditions on the batch size, so neither the model's path nor its output may depend on it."""
    extent = probe.export_extents[program]
    guards = [guard for guard in program.guards if program.is_batch_free and guard.depends_on_batch()]
    for guard in guards:
        # The guards of a program that the user exported are assertions, with no other branch behind them.
        if guard.is_from_model and not is_exported(probe.model) and _has_batch_branch(probe, program, guard):
            raise BatchDependenceError(guard.reason)
    # One batch size for each set of guards that fail. Without a symbolic batch size, only running the model can tell.
    batch_sizes = {probe.list_failures(guards, extent._replace(batch_size=n)): n for n in range(65, 2, -1)}
    batch_sizes.pop((), None)
    large_batch_size = max(min(_MAX_PIXEL_COUNT // math.prod(extent[1:]), 130), 5)
    other_batch_sizes = (3,) if probe.has_attention else (2, 3, 5, large_batch_size)
    for batch_size in [1, *batch_sizes.values()] if program.is_batch_free else other_batch_sizes:
        if probe.compare_program(program, extent._replace(batch_size=batch_size)) is False:
            raise BatchDependenceError("forward() depends on the batch size")


def _export_branches(probe: ModelProbe, program: Program) -> list[Program]:
    """Returns `program`, and an export for each other path that the model takes at a probe."""
    programs, attempt_counts = [program], collections.Counter[tuple[Guard, ...]]()
    extents = _list_extents(probe, programs) if program.model_guards else []
    for extent in extents:
        key = probe.list_failures(program.model_guards, extent)
        is_usable = min(extent[1:]) > 1 and extent.height * extent.width <= _MAX_PIXEL_COUNT
        is_new_path = all(probe.list_failures(branch.model_guards, extent) for branch in programs)
        if is_usable and is_new_path and attempt_counts[key] < _MAX_ERROR_COUNT and len(programs) < _MAX_EXPORT_COUNT:
            attempt_counts[key] += 1
            if probe.run_model(extent._replace(batch_size=probe.batch_sizes[0])):
                with suppress(ExportError):
                    programs.append(probe.export_model(extent, is_size_free=True))
                extents += [new_extent for new_extent in _list_extents(probe, programs) if new_extent not in extents]
    return programs


def _iterate_guards(probe: ModelProbe, program: Program, programs: Sequence[Program]) -> Iterator[Guard]:
    """The guards of `program`, and those inside the other branches."""
    yield from program.guards
    for index, (x, static_axes) in enumerate(zip(program.inputs, program.static_axes, strict=True)):
        # torch.export assumes, without a guard, that no symbolic size is 1.
        yield from (Guard((operator.gt, InputSize(index, axis), 1)) for axis in {*range(1, x.dim())} - static_axes)
    for path in (branch.model_guards for branch in programs if branch is not program):
        for guard in (guard.restrict_to_path(path[:index]) for index, guard in enumerate(path)):
            if not probe.list_failures([guard], probe.export_extents[program]):  # else it leads to `program`
                yield guard


def _find_specializing_locations(programs: Sequence[Program]) -> set[str]:
    """The lines that turn a size into a number, as math.sqrt() does, so that no later decision on it has a guard.

    Each export then records there that one expression equals a different constant.
    """
    constants = collections.defaultdict(set)
    for guard in (guard for program in programs for guard in program.model_guards):
        if guard.is_constant_equality():
            constants[guard.location, guard.tree[1]].add(guard.tree[2])
    return {location for (location, _), values in constants.items() if len(values) > 1}


def _is_new_evidence(extent: Extent, matches: Sequence[Extent], failing_guards: Mapping[Extent, object]) -> bool:
    """Whether a branch that made no difference at the `matches` is worth another comparison at `extent`.

    Matches at adjacent sizes can be a coincidence, as when a crop by one column matters only at even widths. So further
    probes must differ from all of them in both height and width, or in the set of guards that fail.
    """
    is_new_size = all(extent.height != match.height and extent.width != match.width for match in matches)
    is_new_set = all(failing_guards[extent] != failing_guards[match] for match in matches)
    max_count = _MIN_MATCH_COUNT + _MAX_EXTRA_PROBE_COUNT * (2 if is_new_set else is_new_size)
    return min(extent[1:]) >= _MIN_USUAL_SIZE and len(matches) < max_count


def _compute_coverage(probe: ModelProbe, program: Program, programs: Sequence[Program]) -> Coverage:
    guards = list(_iterate_guards(probe, program, programs))
    failing_guards = {extent: probe.list_failures(guards, extent) for extent in _list_extents(probe, programs)}
    matches: dict[Guard, list[Extent]] = {guard: [] for guard in guards}
    error_counts = collections.Counter[Guard]()
    # A guard that fails even where it was recorded has an unknown function.
    required_guards = set(probe.list_failures(program.model_guards, probe.export_extents[program]))
    locations = _find_specializing_locations(programs)
    required_guards |= {guard for guard in guards if guard.is_from_model and guard.location in locations}
    restriction = next((guard.reason for guard in guards if guard in required_guards), "")
    batch_sizes = itertools.cycle(probe.batch_sizes)
    # A mismatch is attributed to all the guards that fail, so probes with few of them come first.
    for extent, causes in sorted(failing_guards.items(), key=lambda item: len(item[1])):
        suspects = [guard for guard in causes if len(matches[guard]) < _MIN_MATCH_COUNT] or [
            guard
            for guard in causes
            if guard.is_from_model and _is_new_evidence(extent, matches[guard], failing_guards)
        ]
        is_rejected = any(error_counts[guard] >= _MAX_ERROR_COUNT and not matches[guard] for guard in causes)
        if not suspects or is_rejected or required_guards & {*causes} or math.prod(extent[1:]) > _MAX_PIXEL_COUNT:
            continue
        is_match = probe.compare_program(program, extent._replace(batch_size=next(batch_sizes)))
        if is_match is None:
            error_counts.update(causes)
        elif is_match:
            for guard in causes:
                matches[guard].append(extent)
        else:
            required_guards.update(suspects)
            if min(extent[1:]) >= _MIN_USUAL_SIZE and not restriction:
                restriction = max(causes, key=lambda guard: guard.is_from_model).reason
    falsified_guards = set().union(*failing_guards.values())
    required_guards |= {g for g in guards if not matches[g] and (g.is_from_model or g in falsified_guards)}
    accepted_extents = [extent for extent, causes in failing_guards.items() if required_guards.isdisjoint(causes)]
    # A linear layer over all pixels also accepts the few sizes that its strides round to the same.
    accepted_sizes = ([extent[axis] for extent in accepted_extents] for axis in (1, 2))
    has_other_sizes = all(max(sizes, default=0) >= 1.5 * min(sizes, default=1) for sizes in accepted_sizes)
    return Coverage(program, [guard for guard in guards if guard in required_guards], restriction, has_other_sizes)


def export_checked_program(probe: ModelProbe, is_size_free: bool) -> Program:
    """The export at the example's size, which holds for every batch size."""
    program = probe.export_example(is_size_free).functionalize()
    if probe.compare_program(program, probe.export_extents[program]) is False:
        raise Error("the graph from torch.export does not reproduce the model's output. Is forward() random?")
    _check_batch_sizes(probe, program)
    return program


def _find_padded_coverage(probe: ModelProbe) -> Coverage | None:
    """Attention networks take long to export, and their branches usually only skip padding or reuse a stored mask.

    So one export at a size that needs padding is tried alone, and accepted if it matches the model in those branches.
    """
    sizes = (*_ATTENTION_EXPORT_SIZES, (2 * probe.example_extent.height, 3 * probe.example_extent.width))
    extents = (Extent(probe.batch_sizes[0], *size) for size in sizes if math.prod(size) <= _MAX_PIXEL_COUNT)
    if (extent := next(filter(probe.run_model, extents), None)) is None:
        return None
    probe.copies_views = True
    program = probe.export_model(extent, is_size_free=True).functionalize()
    probe.copies_views = bool(probe.compare_program(program, extent))
    # A size that the model has turned into a number may decide a branch that no small probe takes.
    equalities = [guard for guard in program.model_guards if guard.is_constant_equality()]
    other_extents = (item for item in _list_extents(probe, [program]) if probe.list_failures(equalities, item))
    if not probe.copies_views or any(
        probe.run_model(item) for item in other_extents if math.prod(item) <= _MAX_PIXEL_COUNT
    ):
        return None
    _check_batch_sizes(probe, program)
    coverage = _compute_coverage(probe, program, [program])
    return coverage if coverage.has_other_sizes and not coverage.restriction else None


def find_coverage(probe: ModelProbe) -> Coverage:
    """Of the first export that serves every usual size, or else of the export at the example's size."""
    if probe.has_attention and (padded_coverage := _find_padded_coverage(probe)):
        return padded_coverage
    programs = _export_branches(probe, export_checked_program(probe, is_size_free=True))
    for program in programs[1:]:
        _check_batch_sizes(probe, program)
    coverages = (_compute_coverage(probe, program.functionalize(), programs) for program in programs)
    default = next(coverages)
    return next((coverage for coverage in itertools.chain([default], coverages) if not coverage.restriction), default)
