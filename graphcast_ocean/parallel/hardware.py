"""The devices that a job is sized for. JAX is imported late, so that reading settings does not load it."""

import os
import resource
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

GIB = 2**30
# Left to the system and to Python where the host's memory is also the device's.
_HOST_RESERVE = 0.1
# Below, meeting costs the halves more than they gain. Above, one could keep the other waiting until XLA gives up.
_HALVED_FLOPS = 1e9, 2e12
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Hardware:
    devices: tuple[Any, ...]
    memory: int
    """Bytes on each device."""
    host_memory: int
    accelerated: bool
    """Whether defaults are those for an accelerator. A plan can ask for that on CPU devices."""
    is_halved: bool = False
    """Whether the devices are the two halves of one CPU."""

    @classmethod
    def here(cls, memory_gib: float | None = None, local: bool = False) -> Self:
        """The devices of every process of the job, or only those of this one."""
        import jax

        own, host = jax.local_devices(), _host_memory()
        limit = (own[0].memory_stats() or {}).get("bytes_limit") or (1 - _HOST_RESERVE) * host / len(own)
        # By process, so that the partitions of a sample lie on one host where they can.
        devices = sorted(own if local else jax.devices(), key=lambda device: (device.process_index, device.id))
        return cls(tuple(devices), int(memory_gib * GIB if memory_gib else limit), host, own[0].platform != "cpu")

    def halved_for(self, flops: float, passes: int) -> Self:
        """A lone CPU as two devices, since XLA shares a step's many small operations poorly among cores.

        `flops` are those of one forward pass, of which a step has `passes`.
        """
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        is_lone_cpu = not self.accelerated and len(self.devices) == 1
        if not (is_lone_cpu and cores > 1 and _HALVED_FLOPS[0] <= flops <= _HALVED_FLOPS[1] / passes):
            return self
        return replace(self, devices=simulated_devices(2), memory=self.memory // 2, is_halved=True)

    def __str__(self) -> str:
        kind = "accelerator" if self.is_stand_in else "half a " * self.is_halved + self.devices[0].device_kind
        return f"{len(self.devices)} × {kind}" if len(self.devices) > 1 else kind

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def is_stand_in(self) -> bool:
        return self.accelerated and self.platform == "cpu"


def _host_memory() -> int:
    """Within the limit of a container or a Slurm job."""
    container = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    limits = [(container, 1), (os.environ.get("SLURM_MEM_PER_NODE", ""), 2**20)]
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(int(text) * unit for text, unit in limits if text.isdigit() and int(text))])


@cache
def simulated_devices(count: int) -> tuple[Any, ...]:
    """CPU devices. They have a client of their own, since JAX's cannot grow once it has started."""
    from jaxlib.xla_client import make_cpu_client

    client: Any = make_cpu_client(num_devices=count)
    return tuple(client.devices())


def peak_memory() -> int:
    """Bytes on the fullest device of this process; on a CPU, of the whole process."""
    import jax

    peaks = [(device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in jax.local_devices()]
    return max(peaks) or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
