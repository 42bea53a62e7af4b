"""The benchmark's networks, their input sizes, and the paths of their forms (serializations)."""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import onnx
from graphs import Convolution, get_attributes, load_static_graph, parse_convolution, remove_quantization

Size = tuple[int, int]  # width, height

GROUPS: dict[str, dict[str, Size]] = {
    "classic": {
        "espcn_x3": (640, 360),
        "fsrcnn_x3": (640, 360),
        "abpn_x3": (640, 360),
        "quicksrnet_x2": (960, 540),
        "compact_x2": (480, 270),
        "rfdn_x4": (480, 270),
        "sheet_edges": (400, 300),
        "bn_silu": (960, 540),
        "unet": (640, 360),
    },
    "modern": {
        "rrdb": (144, 96),
        "pooled_unet": (320, 192),
        "span": (400, 224),
        "rcan": (288, 162),
        "mosr": (240, 136),
        "drunet": (256, 160),
        "swift_srgan": (240, 136),
        "nafnet": (384, 256),
        "inverted_residuals": (1600, 896),
    },
    "further": {"realplksr": (240, 136), "safmn": (256, 144), "realcugan": (256, 144)},
    "unusual": {
        "residual": (501, 283),
        "mobile": (853, 481),
        "large_kernels": (457, 311),
        "autoencoder": (1001, 563),
        "grouped": (427, 241),
    },
    "attention": dict.fromkeys(["swinir_light", "swinir", "hat", "dat"], (128, 128)),
    "mixed": {"half_float": (480, 270)},
}
SIZES = {name: size for group in GROUPS.values() for name, size in group.items()}
DEFAULT_GROUPS = ["classic", "modern", "further", "unusual", "attention"]
DEFAULT_SIZE = (480, 270)
FLOAT_FORMS = ["float", "float_traced"]
SUFFIXES = {"tflite": ".tflite", "traced": ".traced.pt", "float_traced": ".float_traced.pt"}


def expand_groups(names: list[str]) -> list[str]:
    return list(dict.fromkeys(member for name in names for member in GROUPS.get(name, [name])))


def read_sizes(directory: Path) -> dict[str, Size]:
    """Returns the sizes in the directory's sizes.json, or those of the classic group if it has none."""
    sizes_path = directory / "sizes.json"
    if not sizes_path.exists():
        return GROUPS["classic"]
    return {name: (width, height) for name, (width, height) in json.loads(sizes_path.read_text()).items()}


def scale_size(size: Size, pixel_count_factor: float) -> Size:
    """Scales the pixel count, rounding each extent to a multiple of 16 for networks that downsample four times."""
    width, height = (max(64, round(extent * math.sqrt(pixel_count_factor) / 16) * 16) for extent in size)
    return width, height


@cache
def compute_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


@dataclass
class ModelSummary:
    """The frequently queried properties of a model, cached so that its weights need not stay in memory."""

    channel_count: int
    fixed_size: Size | None = None
    has_prelu: bool = False
    has_groups: bool = False
    has_float_convolutions: bool = False


@dataclass
class Network:
    directory: Path
    name: str
    table_size: Size
    cache_directory: Path

    @property
    def group(self) -> str:
        return next((group for group, members in GROUPS.items() if self.name in members), "other")

    def get_path(self, form: str) -> Path:
        if form in ("int8", "calibrated"):  # to_ncnn.py or octavo-convert quantizes the float form
            return self.get_path("float")
        path = self.directory / (self.name + SUFFIXES.get(form, f".{form}.onnx"))
        if form == "float" and not path.exists() and self.get_path("qdq").exists():
            path = self.cache_directory / f"{self.name}.{compute_digest(self.get_path('qdq'))}.float.onnx"
            if not path.exists():
                temporary_path = path.with_suffix(".partial")
                temporary_path.write_bytes(remove_quantization(self.get_path("qdq")).SerializeToString())
                temporary_path.replace(path)
        return path

    def filter_forms(self, forms: list[str]) -> list[str]:
        return [form for form in forms if self.get_path(form).exists()]

    @cached_property
    def summary(self) -> ModelSummary:
        if not self.get_path("qdq").exists():
            from ai_edge_litert.schema_py_generated import Model

            subgraph = Model.GetRootAs(self.get_path("tflite").read_bytes()).Subgraphs(0)
            return ModelSummary(int(subgraph.Tensors(subgraph.Inputs(0)).Shape(3)))
        graph = onnx.load(self.get_path("qdq")).graph
        _, channel_count, height, width = (
            dimension.dim_value for dimension in graph.input[0].type.tensor_type.shape.dim
        )
        initializer_names = {tensor.name for tensor in graph.initializer}
        convolutions = [node for node in graph.node if node.op_type == "Conv"]
        return ModelSummary(
            channel_count,
            fixed_size=(width, height) if width and height else None,
            has_prelu=any(node.op_type == "PRelu" for node in graph.node),
            has_groups=any(get_attributes(node).get("group", 1) > 1 for node in convolutions),
            has_float_convolutions=any(node.input[1] in initializer_names for node in convolutions),
        )

    def get_input_shape(self, size: Size) -> list[int]:
        """Returns NCHW, regardless of the model's layout."""
        return [1, self.summary.channel_count, size[1], size[0]]

    def get_trial_size(self, size: Size) -> Size:
        """Returns the reduced size at which outputs are checked and forms are ranked."""
        return self.summary.fixed_size or min(size, scale_size(self.table_size, 1 / 6), key=math.prod)

    def analyze_layers(self, size: Size) -> tuple[list[Convolution], int]:
        """Returns the convolutions, and the multiply-adds of those and of all matrix products."""
        if not self.get_path("qdq").exists():
            return [], 0
        graph = load_static_graph(self.get_path("qdq"), self.get_input_shape(size))
        convolutions = [
            parse_convolution(node, graph.shapes) for node in graph.nodes if node.op_type in ("Conv", "ConvTranspose")
        ]
        return convolutions, sum(layer.count_multiply_adds() for layer in convolutions) + sum(
            math.prod(graph.shapes[node.output[0]]) * graph.shapes[node.input[0]][-1]
            for node in graph.nodes
            if node.op_type in ("MatMul", "Gemm")
        )
