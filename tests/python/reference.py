"""PyTorch's own output, computed without any of the package's code."""

import copy

import numpy as np
import octavo
import torch
import torch.nn.functional as F


def _compute_reference_prelu(module, inputs, _):
    y = F.prelu(inputs[0].dequantize(), module.weight.dequantize())
    return torch.quantize_per_tensor(y, module.scale, module.zero_point, torch.quint8)


def _quantize_as_converted(observer, inputs, _):
    scale, zero_point = observer.calculate_qparams()
    return torch.quantize_per_tensor(inputs[0], float(scale), int(zero_point), observer.dtype).dequantize()


def run_in_pytorch(model, x):
    model = copy.deepcopy(model)
    if hasattr(model, "_guards_fn") or "torch.ops.aten" in getattr(model, "code", ""):
        from torchao.quantization.pt2e import move_exported_model_to_eval

        move_exported_model_to_eval(model)
    else:
        model.eval()
    for name, buffer in model.named_buffers():
        if name.endswith("observer_enabled"):
            buffer.zero_()
    for module in model.modules():
        if isinstance(module, torch.ao.nn.quantized.PReLU):  # its kernel is wrong on every engine
            module.register_forward_hook(_compute_reference_prelu)
    for module in model.children():
        if isinstance(module, torch.ao.quantization.HistogramObserver):  # all that FX inserts after PReLU
            module.forward = lambda x: x
            module.register_forward_hook(_quantize_as_converted)
    with torch.no_grad():
        return model(x).numpy()


def assert_close(actual, expected):
    """Nearly every element must be PyTorch's, to float32's error. Ties that round the other way move only a few.

    A bound on the mean error would not do: leaving every quantizer out costs less than one quantization scale.
    """
    assert actual.shape == expected.shape
    assert np.ptp(expected) > 0
    errors = np.abs(actual - expected) / np.ptp(expected)
    assert np.mean(errors > 1e-5) <= 0.1, f"{np.mean(errors > 1e-5):.1%} of the elements differ"
    assert np.sqrt(np.mean(errors**2)) <= 1 / 255


def assert_converts(source, path, x, expected=None, **options):
    octavo.convert(source, path, **options)
    assert_close(octavo.Model(path).run(x.numpy()), run_in_pytorch(source, x) if expected is None else expected)
