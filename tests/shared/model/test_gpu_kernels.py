"""What can be checked of the Triton kernels without a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from counting import STEPS, kernel_names, launches_of_a_step
from support import ROOT

triton = pytest.importorskip("triton", reason="Triton comes with torch only on Linux")


def test_in_the_interpreter_they_equal_float64():
    twins = Path(__file__).with_name("twins.py")
    line = [sys.executable, "-P", "-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider", twins]
    env = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(line, env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout
    assert "skipped" not in done.stdout


@pytest.mark.parametrize(
    ("plain", "most_launches", "most_bytes"), [(False, 40, 1.25e9), (True, 88, 5e9)]
)
def test_a_step_keeps_within_its_launches_and_bytes(plain, most_launches, most_bytes):
    launches = launches_of_a_step(plain)
    assert any(launch.kernel for launch in launches) != plain
    assert len(launches) <= most_launches * STEPS
    assert sum(launch.bytes for launch in launches) <= most_bytes


@pytest.mark.parametrize(("capability", "dtype"), [(75, torch.float16), (90, torch.bfloat16)])
def test_each_compiles_for_a_gpu_and_spills_no_register(capability, dtype, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from show_attend_tell.shared.model.fast import gpu

    launches = launches_of_a_step(dtype=dtype, steps=2)
    calls = {x.name: (x.kernel, x.arguments) for x in launches if x.kernel}
    state, gates = torch.empty(65, 512), torch.empty(65, 3 * 512, dtype=dtype)
    sizes = state.numel(), 512
    calls["_gru"] = gpu.cells._gru, (state, gates, gates, state, *sizes)
    calls["_gru_backward"] = gpu.cells._gru_backward, (*[state, gates, gates] * 2, state, *sizes)
    assert len(calls) == len(kernel_names(gpu))

    gpu = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", gpu)
    for name, (kernel, arguments) in calls.items():
        types = [x.dtype if isinstance(x, torch.Tensor) else x for x in arguments]
        Path("kernel.cubin").write_bytes(kernel.warmup(*types, grid=(1,)).asm["cubin"])
        line = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "kernel.cubin"]
        used = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(line, text=True)))
        assert (used["STACK"], used["LOCAL"]) == ("0", "0"), name
