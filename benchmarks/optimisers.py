"""What `torch.optim` would cost in place of cct's own Adam.

python benchmarks/optimisers.py
"""

import subprocess
import sys
import time
from functools import partial

import torch

from cct.nn.optimisers import Adam

STEPS = 2000
SHAPES = {"a head": [(64, 96), (64,), (10, 64), (10,)], "a flow": [(64, 64), (64,)] * 18}
FIRST_USE = """
import time, torch, psutil
process, weight = psutil.Process(), torch.zeros(1, requires_grad=True)
memory, started = process.memory_info().rss, time.perf_counter()
torch.optim.Adam([weight], fused=True).step()
print(f"{time.perf_counter() - started:.1f} s, {(process.memory_info().rss - memory) / 1e6:.0f} MB")
"""


def microseconds(step):
    rounds = []
    for _ in range(3):
        started = time.perf_counter()
        for _ in range(STEPS):
            step()
        rounds.append(time.perf_counter() - started)
    return 1e6 * min(rounds) / STEPS


def main():
    torch.set_num_threads(1)
    first = subprocess.run([sys.executable, "-c", FIRST_USE], capture_output=True, check=True)
    print(f"torch.optim's first step in a process: {first.stdout.decode().strip()}")
    for name, shapes in SHAPES.items():
        parameters = [torch.randn(shape, requires_grad=True) for shape in shapes]
        gradients = [torch.randn(shape) for shape in shapes]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        own = microseconds(partial(Adam(parameters, 1e-3).step, gradients))
        usual = microseconds(torch.optim.Adam(parameters, 1e-3, fused=True).step)
        print(f"Adam on {name}: {own:.0f} us a step, torch.optim {usual:.0f} us")


if __name__ == "__main__":
    main()
