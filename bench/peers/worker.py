"""Runs one peer in a separate process. Serves one JSON request per line: describe, load, save_output or time."""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from samples import make_test_image

InferenceFunction = Callable[[], Any]  # returns the first output, channels first, without copying it
Variants = dict[str, list[str]]  # the settings to try, for "int8" and for "float" forms


@dataclass
class LoadRequest:
    path: str
    form: str
    variant: str
    shape: list[int]
    thread_count: int
    cache_directory: str


def list_openvino_variants() -> Variants:
    import openvino

    has_bf16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    variants = ["", "bf16"] if has_bf16 and "ONEDNN_MAX_CPU_ISA" not in os.environ else [""]
    return {"int8": variants, "float": variants}


def load_openvino(load_request: LoadRequest) -> InferenceFunction:
    import openvino

    core = openvino.Core()
    model = core.read_model(load_request.path)
    model.reshape(load_request.shape)
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": load_request.thread_count,
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_PRECISION_HINT": load_request.variant or "f32",
    }
    infer_request = core.compile_model(model, "CPU", config).create_infer_request()
    infer_request.get_input_tensor().data[...] = make_test_image(load_request.shape)
    return lambda: infer_request.infer(share_outputs=True)[0]


def load_onnxruntime(load_request: LoadRequest) -> InferenceFunction:
    import onnx
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = load_request.thread_count
    options.log_severity_level = 3
    for dimension, extent in zip(
        onnx.load(load_request.path).graph.input[0].type.tensor_type.shape.dim, load_request.shape, strict=True
    ):
        if dimension.dim_param:
            options.add_free_dimension_override_by_name(dimension.dim_param, extent)
    session = onnxruntime.InferenceSession(load_request.path, options, providers=["CPUExecutionProvider"])
    input_name, x = session.get_inputs()[0].name, make_test_image(load_request.shape)
    binding = session.io_binding()
    binding.bind_cpu_input(input_name, x)
    outputs = session.run(None, {input_name: x})
    for port, y in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(port.name, onnxruntime.OrtValue.ortvalue_from_numpy(y))

    def run_inference() -> Any:
        session.run_with_iobinding(binding)
        return outputs[0]

    return run_inference


def load_ncnn(load_request: LoadRequest) -> InferenceFunction:
    import ncnn
    import to_ncnn

    int8_layer_types = ["Convolution"] if load_request.variant == "float-depthwise" else to_ncnn.CONVOLUTION_TYPES
    stem = to_ncnn.convert_model(
        Path(load_request.path),
        load_request.shape,
        int8_layer_types if load_request.form == "int8" else [],
        Path(load_request.cache_directory),
    )
    net = ncnn.Net()
    net.opt.num_threads = load_request.thread_count
    if load_request.form == "float":
        net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    to_ncnn.load_model(net, stem)
    # As in ncnn's benchmark, pools that reuse any sufficiently large block avoid page faults in each call.
    blob_allocator, workspace_allocator = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()
    for allocator in (blob_allocator, workspace_allocator):
        allocator.set_size_compare_ratio(0)
    image = make_test_image(load_request.shape)[0]
    x = ncnn.Mat(image).clone()

    def run_inference() -> Any:
        with net.create_extractor() as extractor:
            extractor.set_blob_allocator(blob_allocator)
            extractor.set_workspace_allocator(workspace_allocator)
            extractor.input(to_ncnn.INPUT_BLOB, x)
            return to_ncnn.extract_blob(extractor, to_ncnn.OUTPUT_BLOB)

    return run_inference


def list_torch_variants() -> Variants:
    import torch

    engines = [engine for engine in ("fbgemm", "onednn") if engine in torch.backends.quantized.supported_engines]
    return {"int8": ["x86", *engines] if engines else ["qnnpack"], "float": ["channels-last", "optimised"]}


def load_torch(load_request: LoadRequest) -> InferenceFunction:
    import torch

    torch.set_num_threads(load_request.thread_count)
    torch.set_grad_enabled(False)
    if load_request.form == "traced":
        torch.backends.quantized.engine = load_request.variant
    model = torch.jit.load(load_request.path).eval()  # type: ignore[no-untyped-call, unused-ignore]
    memory_format = torch.channels_last if load_request.variant == "channels-last" else torch.contiguous_format
    if load_request.variant == "channels-last":
        model = model.to(memory_format=memory_format)
    elif load_request.variant == "optimised":
        model = torch.jit.optimize_for_inference(model)
    x = torch.from_numpy(make_test_image(load_request.shape))

    def run_inference() -> Any:
        # The input is copied because some networks scale it in place.
        model_input = x if load_request.form == "traced" else x.clone(memory_format=memory_format)
        return model(model_input).contiguous()

    run_inference()  # the first call profiles and the second optimizes, so TorchScript needs an extra warm-up
    return run_inference


def load_litert(load_request: LoadRequest) -> InferenceFunction:
    from ai_edge_litert.interpreter import Interpreter
    from to_tflite import translate_model

    path = Path(load_request.path)
    content = (
        path.read_bytes()
        if load_request.form == "tflite"
        else translate_model(path, load_request.shape, load_request.variant == "float-prelu")
    )
    interpreter = Interpreter(model_content=content, num_threads=load_request.thread_count)
    input_details = interpreter.get_input_details()[0]
    x = make_test_image(load_request.shape).transpose(0, 2, 3, 1).copy()
    interpreter.resize_tensor_input(input_details["index"], x.shape)
    interpreter.allocate_tensors()  # applies XNNPACK
    is_float = input_details["dtype"] == np.float32
    interpreter.set_tensor(
        input_details["index"], x if is_float else (x * 255).astype(np.uint8).view(input_details["dtype"])
    )
    get_output = interpreter.tensor(interpreter.get_output_details()[0]["index"])

    def run_inference() -> Any:
        interpreter.invoke()
        return np.moveaxis(get_output(), -1, 1)

    return run_inference


PEERS: dict[str, tuple[str, Callable[[], Variants], Callable[[LoadRequest], InferenceFunction]]] = {
    "openvino": ("openvino", list_openvino_variants, load_openvino),
    "onnxruntime": ("onnxruntime", lambda: {"int8": [""], "float": [""]}, load_onnxruntime),
    "ncnn": ("ncnn", lambda: {"int8": ["", "float-depthwise"], "float": [""]}, load_ncnn),
    "pytorch": ("torch", list_torch_variants, load_torch),
    "litert": ("ai-edge-litert", lambda: {"int8": ["", "float-prelu"], "float": [""]}, load_litert),
}


def measure_times_ms(run_inference: InferenceFunction, call_count: int, clock: Callable[[], float]) -> list[float]:
    times_ms = []
    for _ in range(call_count):
        start_time = clock()
        run_inference()
        times_ms.append((clock() - start_time) * 1e3)
    return times_ms


def serve_requests(peer_name: str) -> None:
    package_name, list_variants, load_model = PEERS[peer_name]
    # Libraries print to standard output, so replies use a separate file descriptor.
    reply_stream = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    inference_functions: list[InferenceFunction] = []
    for line in sys.stdin:
        request = json.loads(line)
        reply: dict[str, Any] = {}
        try:
            if request["command"] == "describe":
                reply = {"version": version(package_name), "variants": list_variants()}
            elif request["command"] == "load":
                inference_functions.clear()
                inference_functions.append(load_model(LoadRequest(**request["load_request"])))
            elif request["command"] == "save_output":
                np.save(request["path"], np.asarray(inference_functions[0]()))
            else:
                clock = time.process_time if request["use_cpu_time"] else time.perf_counter
                reply = {"ms": measure_times_ms(inference_functions[0], request["call_count"], clock)}
        except Exception as error:  # any exception is reported as an unsupported form
            reply = {"error": " ".join(str(error).split())[-200:] or type(error).__name__}
        print(json.dumps(reply), file=reply_stream)


if __name__ == "__main__":
    serve_requests(sys.argv[1])
