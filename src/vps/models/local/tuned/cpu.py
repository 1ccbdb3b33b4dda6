"""What arithmetic this CPU does fast and right."""

import os
import platform
import re

import numpy as np
import openvino as ov
import openvino.opset15 as op

from vps.models.local.tuned.layers import constant


def has_bfloat16() -> bool:
    # OpenVINO overlooks a cap on the instruction set, although its kernels obey it.
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    allowed = re.search("ALL|DEFAULT|F16|FP16|AMX|AVX10", cap.upper())
    return (
        bool(allowed) and ov.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") == ov.Type.bf16
    )


def has_int8(core: ov.Core) -> bool:
    """Without VNNI, x86 sums pairs of products in 16 bits, which this case overflows."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    x = op.parameter([64, 64], np.float32)
    whole = op.fake_quantize(x, *map(constant, (0, 255, 0, 255)), 256)
    weight = op.convert(op.constant(np.full((64, 64), 127, np.int8)), "f32") * constant(1 / 127)
    model = core.compile_model(ov.Model([op.matmul(whole, weight, False, True)], [x]), "CPU")
    return bool(np.allclose(model([np.full((64, 64), 255, np.float32)])[0], 64 * 255, rtol=0.01))
