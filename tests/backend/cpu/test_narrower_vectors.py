from pathlib import Path

import pytest
import torch
from support.fresh_process import output_of, run_python
from support.own_kernels import NEEDS_OWN_KERNELS

pytestmark = NEEDS_OWN_KERNELS

OTHER_FILES = sorted(path for path in Path(__file__).parent.glob("test_*.py") if path.name != Path(__file__).name)


@pytest.mark.skipif(torch.backends.cpu.get_cpu_capability() != "AVX512", reason="the other tests ran with AVX2")
@pytest.mark.parametrize("path", OTHER_FILES, ids=lambda path: path.stem)
def test_this_folder_with_avx2(path):
    output_of(run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", str(path), ATEN_CPU_CAPABILITY="avx2"))
