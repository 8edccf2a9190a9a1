"""The cores, memory and GPUs that this process may use, found without importing torch or Ray."""

import glob
import os


def count_cpus() -> int:
    """Returns the number of cores that this process may use, also in a container."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = control_group("cpu.max", "max 1").split()
    return cpus if quota == "max" else max(1, min(cpus, int(quota) // int(period)))


def count_memory() -> int:
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = control_group("memory.max", "max")
    return machine if limit == "max" else min(machine, int(limit))


def control_group(name: str, default: str) -> str:
    try:
        with open(f"/sys/fs/cgroup/{name}") as file:
            return file.read().strip()
    except OSError:
        return default


def count_device_files() -> int:
    return len(glob.glob("/dev/nvidia[0-9]*"))


def visible_cards() -> list[str]:
    """Returns each GPU's name as CUDA_VISIBLE_DEVICES takes it."""
    count = count_device_files()
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not count:
        return [str(number) for number in range(count)]
    return [name for name in map(str.strip, chosen.split(",")) if name not in ("", "-1", "NoDevFiles")]
