"""A minimal ONNX encoder for oversized files, which the onnx package would reject or be slow to write."""

import struct

FLOAT, INT8, INT64 = 1, 3, 7


def encode_varint(value):
    low_bits, high_bits = value & 127, value >> 7
    return bytes([low_bits | 128]) + encode_varint(high_bits) if high_bits else bytes([low_bits])


def encode_field(field_number, *values):
    chunks = []
    for value in values:
        if isinstance(value, int):
            chunks.append(encode_varint(field_number << 3) + encode_varint(value))
        else:
            data = value.encode() if isinstance(value, str) else value
            chunks.append(encode_varint(field_number << 3 | 2) + encode_varint(len(data)) + data)
    return b"".join(chunks)


def encode_node(op, inputs, output="y", domain="", **attributes):
    attribute_fields = [
        encode_field(1, name)
        + (
            encode_field(3, value) + encode_field(20, 2)
            if isinstance(value, int)
            else encode_field(8, *value) + encode_field(20, 7)
        )
        for name, value in attributes.items()
    ]
    return (
        encode_field(1, *inputs)
        + encode_field(2, output)
        + encode_field(4, op)
        + encode_field(5, *attribute_fields)
        + encode_field(7, domain)
    )


def encode_tensor(name, shape, element_type, data):
    return encode_field(1, *shape) + encode_field(2, element_type) + encode_field(8, name) + encode_field(9, data)


def encode_floats(name, shape, values):
    return encode_tensor(name, shape, FLOAT, struct.pack(f"<{len(values)}f", *values))


def encode_integers(name, values):
    return encode_tensor(name, [len(values)], INT64, struct.pack(f"<{len(values)}q", *values))


def encode_external_tensor(name, shape, location):
    location_entry = encode_field(1, "location") + encode_field(2, location)
    return (
        encode_field(1, *shape)
        + encode_field(2, INT8)
        + encode_field(8, name)
        + encode_field(13, location_entry)
        + encode_field(14, 1)
    )


def encode_function(name, nodes):
    return (
        encode_field(1, name)
        + encode_field(4, "x")
        + encode_field(5, "y")
        + encode_field(7, *nodes)
        + encode_field(10, "local")
    )


def encode_model(nodes, constants=(), shape=(1, 1, 8, 8), inputs=("x",), outputs=("y",), functions=()):
    """`nodes` is a list of encoded nodes, or the graph's encoded node field."""
    dimensions = encode_field(1, *[encode_field(1, size) for size in shape])
    type_field = encode_field(2, encode_field(1, encode_field(1, FLOAT) + encode_field(2, dimensions)))
    graph = nodes if isinstance(nodes, bytes) else encode_field(1, *nodes)
    graph += encode_field(5, *constants) + encode_field(11, *[encode_field(1, name) + type_field for name in inputs])
    graph += encode_field(12, *[encode_field(1, name) for name in outputs])
    return encode_field(7, graph) + encode_field(8, encode_field(2, 17)) + encode_field(25, *functions)
