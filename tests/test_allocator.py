import os
import platform
import subprocess
import sys

import pytest

STEPS = """
import graphcast_ocean, pandas, jax, resource
step, x = jax.jit(lambda x: (x @ x.T @ x).sum()), jax.numpy.ones((6000, 2))
for _ in range(6):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    step(x).block_until_ready()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is configured")
def test_a_step_does_not_fault_its_137_mib_in_again():
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("MALLOC_", "GLIBC_"))}
    assert int(subprocess.check_output([sys.executable, "-c", STEPS], env=plain)) < 2000
