"""Networks with odd channel counts, large kernels, groups and dilations, built directly in ONNX."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper


class GraphBuilder:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(1)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.channel_counts = {"image": 3}

    def add_node(self, op_type: str, inputs: list[str], channel_count: int = 0, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        self.channel_counts[name] = channel_count or self.channel_counts[inputs[0]]
        return name

    def add_random_weights(self, shape: tuple[int, ...], std: float) -> str:
        values = self.rng.normal(0, std, shape).astype(np.float32)
        self.weights.append(onnx.numpy_helper.from_array(values, f"weights_{len(self.weights)}"))
        return self.weights[-1].name

    def add_conv(self, x: str, out_channels: int, kernel_size: int, activation: str = "Relu", **attributes: Any) -> str:
        in_channels = self.channel_counts[x] // attributes.get("group", 1)
        weights = self.add_random_weights(
            (out_channels, in_channels, kernel_size, kernel_size), (2 / in_channels) ** 0.5 / kernel_size
        )
        pads = [kernel_size // 2 * attributes.get("dilations", [1])[0]] * 4
        x = self.add_node(
            "Conv", [x, weights, self.add_random_weights((out_channels,), 0.1)], out_channels, pads=pads, **attributes
        )
        return self.add_activation(x, activation)

    def add_conv_transpose(self, x: str, out_channels: int, kernel_size: int, activation: str = "Relu") -> str:
        """Upsamples by 2."""
        weights = self.add_random_weights(
            (self.channel_counts[x], out_channels, kernel_size, kernel_size),
            (8 / self.channel_counts[x]) ** 0.5 / kernel_size,
        )
        attributes: dict[str, Any] = {"pads": [(kernel_size - 1) // 2] * 4, "output_padding": [kernel_size % 2] * 2}
        x = self.add_node(
            "ConvTranspose",
            [x, weights, self.add_random_weights((out_channels,), 0.1)],
            out_channels,
            strides=[2, 2],
            **attributes,
        )
        return self.add_activation(x, activation)

    def add_activation(self, x: str, activation: str) -> str:
        if activation == "LeakyRelu":
            return self.add_node(activation, [x], alpha=0.1)
        return self.add_node(activation, [x]) if activation else x

    def add_pixel_shuffle(self, x: str, block_size: int) -> str:
        return self.add_node(
            "DepthToSpace", [self.add_conv(x, 3 * block_size**2, 3, "")], 3, blocksize=block_size, mode="CRD"
        )

    def build_model(self) -> onnx.ModelProto:
        input_info = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["n", 3, "h", "w"])
        output_info = helper.make_tensor_value_info(self.nodes[-1].name, onnx.TensorProto.FLOAT, [None] * 4)
        graph = helper.make_graph(self.nodes, "generated", [input_info], [output_info], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def build_residual(builder: GraphBuilder) -> None:
    x = builder.add_conv("image", 43, 3, "")
    for _ in range(3):
        x = builder.add_node("Add", [x, builder.add_conv(builder.add_conv(x, 37, 3, "LeakyRelu"), 43, 3, "")])
    builder.add_pixel_shuffle(x, 2)


def build_mobile(builder: GraphBuilder) -> None:
    x = builder.add_conv("image", 24, 3, strides=[2, 2])
    for hidden_channels, out_channels, kernel_size, stride in (
        (72, 24, 3, 1),
        (144, 40, 5, 2),
        (240, 40, 3, 1),
        (240, 88, 3, 2),
    ):
        y = builder.add_conv(
            builder.add_conv(
                builder.add_conv(x, hidden_channels, 1),
                hidden_channels,
                kernel_size,
                group=hidden_channels,
                strides=[stride] * 2,
            ),
            out_channels,
            1,
            "",
        )
        x = builder.add_node("Add", [x, y]) if stride == 1 else y
    builder.add_conv(builder.add_conv(x, 352, 1), 21, 1, "Sigmoid")


def build_large_kernels(builder: GraphBuilder) -> None:
    builder.add_conv(
        builder.add_conv(
            builder.add_conv(builder.add_conv(builder.add_conv("image", 20, 7), 36, 5), 18, 5, "LeakyRelu"), 10, 7
        ),
        3,
        5,
        "",
    )


def build_autoencoder(builder: GraphBuilder) -> None:
    x = builder.add_conv(
        builder.add_conv(builder.add_conv("image", 22, 5, strides=[2, 2]), 44, 3, strides=[2, 2]), 88, 3, strides=[2, 2]
    )
    builder.add_conv_transpose(
        builder.add_conv_transpose(builder.add_conv_transpose(builder.add_conv(x, 88, 3), 44, 3), 22, 4),
        3,
        6,
        "Sigmoid",
    )


def build_grouped(builder: GraphBuilder) -> None:
    branch_outputs = [builder.add_conv("image", 48, 3)]
    for group_count, dilation in ((4, 1), (2, 2), (1, 3)):
        branch_outputs.append(
            builder.add_conv(
                builder.add_conv(branch_outputs[-1], 48, 3, group=group_count, dilations=[dilation] * 2), 48, 1
            )
        )
    builder.add_pixel_shuffle(
        builder.add_conv(builder.add_conv(builder.add_node("Concat", branch_outputs, 192, axis=1), 160, 1), 30, 1), 3
    )


def build_half_float(builder: GraphBuilder) -> None:
    x = "image"
    for _ in range(7):
        x = builder.add_conv(x, 32, 3)
    builder.add_pixel_shuffle(x, 2)


NETWORKS: dict[str, Callable[[GraphBuilder], None]] = {
    build_network.__name__.removeprefix("build_"): build_network
    for build_network in (
        build_residual,
        build_mobile,
        build_large_kernels,
        build_autoencoder,
        build_grouped,
        build_half_float,
    )
}
