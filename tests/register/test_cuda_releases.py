"""The build takes the CUDA target only where torch's own CUDA runtime can load it."""

import shutil
import subprocess

import pytest
from support.device import REPOSITORY

pytestmark = pytest.mark.skipif(shutil.which("cmake") is None, reason="needs CMake")


@pytest.mark.parametrize(
    ("torch_cuda", "toolkit_major", "verdict"),
    [("'12.6'", 12, "OFF"), ("'12.8'", 12, "ON"), ("'12.10'", 12, "ON"), ("'13.0'", 12, "OFF"), ("None", 13, "OFF")],
)
def test_the_cuda_target_needs_a_new_enough_torch_and_its_toolkit(tmp_path, torch_cuda, toolkit_major, verdict):
    (tmp_path / "version.py").write_text(f"cuda: Optional[str] = {torch_cuda}\n")
    toolkit = f"set(CUDAToolkit_FOUND ON)\nset(CUDAToolkit_VERSION_MAJOR {toolkit_major})\n"
    (tmp_path / "FindCUDAToolkit.cmake").write_text(toolkit)
    script = tmp_path / "ask.cmake"
    script.write_text(f'include("{REPOSITORY}/cmake/FindMatchingCuda.cmake")\nmessage("usable: ${{cuda_is_usable}}")\n')
    command = ["cmake", f"-DLibTorch_ROOT={tmp_path}", f"-DCMAKE_MODULE_PATH={tmp_path}", "-P", script]
    messages = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert f"usable: {verdict}" in messages
    assert ("this torch is for CUDA 12.6" in messages) == (torch_cuda == "'12.6'")
