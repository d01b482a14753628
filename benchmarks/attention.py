"""Time and peak memory of ReDNet's stride-8 attention, in each of its forms."""

import subprocess
import sys
import threading
import time

import psutil
import torch

from geoseg.inference.runtimes.quiet_openvino import ov
from geoseg.models.architectures import rednet

FORMS = {"plain": rednet.attend_plainly, "fused": rednet.attend_fused, "chunked": rednet.attend_in_chunks}


def measure(form: str, side: int, device: str, training: bool) -> str:
    module = rednet.PositionAttention(128).to(device).train(training)
    maps = torch.randn(1, 128, -(-side // 8), -(-side // 8), device=device)
    if form == "onnx":
        graph = torch.onnx.export(
            module, (maps,), optimize=False, verbose=False
        ).model_proto.SerializeToString()
    else:
        rednet.attend_fused = FORMS[form]
    process, finished = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.002):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    if form == "onnx":
        module = ov.compile_model(ov.Core().read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for _ in range(2):
        started = time.perf_counter()
        with torch.set_grad_enabled(training):
            total = module(maps.numpy() if form == "onnx" else maps)[0].sum()
        if training:
            total.backward()
        total.item()  # waits for a GPU
    seconds = time.perf_counter() - started
    finished.set()
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else max(sizes) - sizes[0]
    return f"{peak / 2**20:.0f} MB, {seconds:.2f} s"


def main() -> None:
    cases = [(form, "cpu", False) for form in (*FORMS, "onnx")] + [(form, "cpu", True) for form in FORMS]
    cases += [
        (form, "cuda", training) for form in FORMS for training in (False, True) if torch.cuda.is_available()
    ]
    for form, device, training in cases:
        # A process each, since freed memory is not always given back.
        program = (
            f"from benchmarks.attention import *; print(measure({form!r}, 1024, {device!r}, {training}))"
        )
        result = subprocess.check_output([sys.executable, "-W", "ignore", "-c", program], text=True).strip()
        print(f"1024 px, {device}, {'training' if training else 'inference'}, {form}: {result}")


if __name__ == "__main__":
    main()
