"""Opens a module, a TorchScript file, an exported program or published weights, and guesses their inputs."""

import contextlib
import importlib
import inspect
import logging
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from ..errors import Error, summarize_error
from .checkpoint import restore_checkpoint
from .exported import get_exported_inputs, is_exported
from .inference import INPUT_ERRORS, make_noise, prepare_for_inference, run_module
from .published import CHECKPOINT_ADVICE, PublishedModel, identify_architecture, is_descriptor
from .script import ScriptRunner
from .state import load_weights

_SAMPLE_SIZES = ((35, 43), (64, 96), (256, 256))  # an odd size takes the branches that pad
_USUAL_CHANNEL_COUNTS = (3, 1, 4)


@dataclass(frozen=True)
class Source:
    module: torch.nn.Module
    exported_inputs: list[Any]  # empty unless the user exported the model
    metadata: dict[str, str]  # for the ONNX file

    @property
    def is_static(self) -> bool:
        return any(x.dim() == 4 for x in self.exported_inputs) and all(
            isinstance(size, int) for x in self.exported_inputs for size in x.shape[1:]
        )


@contextlib.contextmanager
def open_source(source: Any, checkpoint: Any = None, ignore: Sequence[str] = ()) -> Iterator[Source]:
    """Yields the source, ready for inference on the CPU."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False), warnings.catch_warnings():
        # The model runs many times, also at sizes and through deprecated functions that the user did not choose.
        warnings.simplefilter("ignore")
        module = _convert_to_module(_read_file(source) if isinstance(source, Path) else source)
        if checkpoint is not None:
            if isinstance(module, ScriptRunner):
                raise Error("a checkpoint needs the float model as a Python module, not as TorchScript.")
            module = restore_checkpoint(module, checkpoint, ignore)
        metadata = {"octavo.range": "1"} if isinstance(module, PublishedModel) else {}
        with prepare_for_inference(module), torch.compiler.set_stance("force_eager"):
            yield Source(module, get_exported_inputs(module) if is_exported(module) else [], metadata)


def _convert_to_module(source: Any) -> torch.nn.Module:
    if isinstance(source, torch.jit.ScriptModule):
        return ScriptRunner(source)
    if isinstance(source, torch.export.ExportedProgram):
        return source.module()
    if isinstance(source, dict):
        source = identify_architecture(source)
    if is_descriptor(source):
        return PublishedModel(source)
    if not isinstance(source, torch.nn.Module):
        raise Error(f"expected a torch.nn.Module or the path of a model file, not {type(source).__name__}.")
    return source


def _read_file(path: Path) -> Any:
    """Distinguishes the kinds of file by their content."""
    kind, save_function = "TorchScript file", "torch.jit.save"
    if path.suffix.lower() == ".pt2":
        kind, save_function = "exported program", "torch.export.save, from the version of PyTorch that converts it"
    try:
        with path.open("rb") as file:
            has_archive = path.suffix.lower() == ".pt2" or zipfile.is_zipfile(file)
            names = {Path(name).name for name in zipfile.ZipFile(file).namelist()} if has_archive else set()
            file.seek(0)
            is_program = names & {"archive_format", "serialized_exported_program.json"}
            if not is_program and "constants.pkl" not in names:
                return dict(load_weights(path, CHECKPOINT_ADVICE))
            if is_program and path.suffix.lower() not in (".pt", ".pt2"):  # torch.export.load can unpickle code
                raise Error(f"{path} is an exported program and not weights. If you trust it, rename it to .pt2.")
            return _load_program(file) if is_program else _load_script(file)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}.") from error
    except (zipfile.BadZipFile, RuntimeError, KeyError, AssertionError) as error:
        raise Error(f"{path} is not a readable {kind} ({error}). Save it again with {save_function}.") from error


def _load_script(file: IO[bytes]) -> Any:
    if (load := getattr(torch.jit, "load", None)) is None:
        raise Error(
            f"the file is TorchScript, which PyTorch {torch.__version__} cannot load. Convert it in an environment "
            "with PyTorch 2.10 (pip install 'torch==2.10.*'), or pass the Python module to octavo.convert."
        )
    return load(file, map_location="cpu")


def _load_program(file: IO[bytes]) -> Any:
    importlib.import_module("torch.ao.quantization.quantize_fx")  # registers PT2E's operators
    causes: list[str] = []

    def record_cause(record: logging.LogRecord) -> bool:
        if record.exc_info:
            causes.append(summarize_error(record.exc_info[1]))
        return False

    logger = logging.getLogger("torch.export")  # load() logs the real cause, with pages of traceback
    logger.addFilter(record_cause)
    try:
        return torch.export.load(file)
    except RuntimeError as error:
        raise RuntimeError(causes[0] if causes else error) from error
    finally:
        logger.removeFilter(record_cause)


def convert_to_inputs(example: Any) -> list[torch.Tensor]:
    items = example if isinstance(example, list | tuple) else [example]
    tensors = [x.detach().cpu() if isinstance(x, torch.Tensor) else torch.tensor(np.array(x)) for x in items]
    if not tensors or any(x.dim() not in (0, 1, 2, 4) for x in tensors):
        raise Error(
            "each input must be batch x channels x height x width, batch x features, or a number, "
            f"not {[tuple(x.shape) for x in tensors]}."
        )
    return [x.float() if x.is_floating_point() else x for x in tensors]


def _count_inputs(module: Any) -> int:
    if isinstance(module, ScriptRunner):
        return sum(not argument.has_default_value() for argument in module.arguments)
    parameters = inspect.signature(module.forward).parameters.values()
    return sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)


def _make_noise_like(fake_input: Any, size: tuple[int, int] | None) -> torch.Tensor:
    # int() would add a guard to the user's graph. A loaded program may have lost its example's size.
    shape = [int(extent) if is_concrete_int(extent) else extent.node.hint or 64 for extent in fake_input.shape]
    if size and len(shape) == 4 and shape[2:] != [1, 1]:
        shape[2:] = size
    return make_noise(shape, fake_input.dtype)


def _guess_inputs(source: Source, size: tuple[int, int] | None) -> Iterator[list[torch.Tensor]]:
    """In order of probability."""
    if source.exported_inputs:
        yield [_make_noise_like(x, size) for x in source.exported_inputs]
        return
    if (input_count := _count_inputs(source.module)) > 1:
        raise Error(f"the model takes {input_count} inputs. Pass one for each: octavo.convert(..., example=(a, b)).")
    root: Any = source.module.get_script() if isinstance(source.module, ScriptRunner) else source.module
    declared_counts = [n for module in root.modules() if isinstance(n := getattr(module, "in_channels", None), int)]
    for channel_counts in ([*_USUAL_CHANNEL_COUNTS, *declared_counts[:1]], range(2, 17)):
        for extents in [size] if size else _SAMPLE_SIZES:
            yield from ([make_noise((1, channel_count, *extents))] for channel_count in dict.fromkeys(channel_counts))
    for feature_count in [module.in_features for module in root.modules() if hasattr(module, "in_features")][:1]:
        yield [make_noise((1, feature_count))]  # a decoder's latent vector


def find_inputs(source: Source, example: Any, size: tuple[int, int] | None) -> list[torch.Tensor]:
    """The `example`, or else the first guess on which the model runs. `size` is the height and width to guess."""
    failures = []
    for inputs in _guess_inputs(source, size) if example is None else [convert_to_inputs(example)]:
        try:
            run_module(source.module, inputs)
            return inputs
        except INPUT_ERRORS as failure:
            failures.append((inputs, failure))
    # A wrong channel count is the least informative cause.
    inputs, cause = min(failures, key=lambda item: "channel" in str(item[1]))
    raise Error(
        f"the model does not run in PyTorch on an input of shape {', '.join(str(tuple(x.shape)) for x in inputs)}: "
        f"{summarize_error(cause)}\n"
        "If it needs another shape, give its size with --size WxH, or in Python pass an input that works: "
        "octavo.convert(model, path, example=x)."
    ) from cause
