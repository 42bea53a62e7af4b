"""Records how ONNX Runtime resizes, pools and pads one row, for sampling_test.cpp.

python record_sampling.py 600 > fixtures/sampling.txt
"""

import random
import sys
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

# In the order of the enumerations in format/operators.h.
FILTERS = ["nearest", "linear", "cubic"]
COORDINATES = [
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
NEAREST = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
PADDING = ["NOTSET", "SAME_UPPER", "SAME_LOWER"]
BORDERS = ["constant", "reflect", "edge"]


def run_operator(op: str, width: int, constants: list[Any], **attributes: Any) -> list[float]:
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *names], ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 1, 1, width])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in zip(names, constants, strict=True) if name],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    row = (np.arange(width) * 7 % 31).astype(np.float32).reshape(1, 1, 1, width)
    result = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": row})[0]
    return [float(value) for value in result[0, 0, 0]]


def record_resize(width: int) -> tuple[list[Any], list[float]]:
    filter_index = random.choice([0, 0, 0, 1, 2])
    coordinates, nearest = random.randrange(6 if filter_index == 0 else 5), random.randrange(4)
    coefficient, exclude_outside = random.choice([-0.75, -0.5]), random.randrange(2) if filter_index == 2 else 0
    scale = random.choice([0, 0, 0, 0, 2, 3, 0.5, 0.6, 1.5, 1.7, 1 / 3])
    size = int(np.float32(scale) * np.float32(width)) if scale else random.randint(1, 24)
    if size in (0, width):  # ONNX Runtime copies the input if the size is unchanged, ignoring the attributes
        return record_resize(width + 1)
    target = [np.array([1, 1, 1, scale], np.float32)] if scale else [None, np.array([1, 1, 1, size])]
    values = run_operator(
        "Resize",
        width,
        [None, *target],
        mode=FILTERS[filter_index],
        coordinate_transformation_mode=COORDINATES[coordinates],
        nearest_mode=NEAREST[nearest],
        cubic_coeff_a=coefficient,
        exclude_outside=exclude_outside,
    )
    return [
        "resize",
        width,
        filter_index,
        coordinates,
        nearest,
        coefficient,
        exclude_outside,
        f"{scale:.9g}",
        size,
    ], values


def record_pool(width: int) -> tuple[list[Any], list[float]]:
    is_average, ceil_mode, padding = random.randrange(2), random.randrange(2), random.choice([0, 0, 0, 1, 2])
    kernel = random.randint(1, min(width, 5))
    stride = random.randint(1, kernel if padding else 4)
    begin, end = (0, 0) if padding else (random.randrange(kernel), random.randrange(kernel))
    count_padding = random.randrange(2) if is_average else 0
    attributes: dict[str, Any] = {"auto_pad": PADDING[padding]} if padding else {"pads": [0, begin, 0, end]}
    if is_average:
        attributes["count_include_pad"] = count_padding
    op = "AveragePool" if is_average else "MaxPool"
    values = run_operator(
        op, width, [], kernel_shape=[1, kernel], strides=[1, stride], ceil_mode=ceil_mode, **attributes
    )
    return ["pool", width, is_average, kernel, stride, begin, end, padding, ceil_mode, count_padding], values


def record_pad(width: int) -> tuple[list[Any], list[float]]:
    border, begin, end = random.randrange(3), random.randrange(width), random.randrange(width)
    values = run_operator("Pad", width, [np.array([0, 0, 0, begin, 0, 0, 0, end])], mode=BORDERS[border])
    return ["pad", width, border, -begin, begin + width + end], values


if __name__ == "__main__":
    random.seed(1)
    onnxruntime.set_default_logger_severity(3)
    for _ in range(int(sys.argv[1])):
        fields, row = random.choices([record_resize, record_pool, record_pad], [14, 5, 1])[0](random.randint(1, 20))
        print(*fields, *(f"{value:.6g}" for value in row))
