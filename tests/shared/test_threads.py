import os
import sys

import pytest
from support import run_command


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU's OpenMP")
def test_a_command_shortens_the_spinning_of_the_openmp_that_torch_loads():
    env = {k: v for k, v in os.environ.items() if k not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    done = run_command(
        "sat-train", "--features", __file__, env=env | {"OMP_DISPLAY_ENV": "verbose"}
    )
    assert "GOMP_SPINCOUNT = '1000'" in done.stderr
