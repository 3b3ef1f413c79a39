"""The simulator's overhead for an operator, a 7B training step in shapes-only mode, and whether figures repeat.

    python benchmarks/sim_overhead.py

Each part runs in a process of its own, on one thread. Times are CPU times. The 7B step needs transformers.
"""

import hashlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import contextmanager
from pathlib import Path

from perfguard import BackendOptions, Request
from perfguard_sim.plugin import perfguard_backends

SEEDS = ("0", "random")


@contextmanager
def measuring(folder, switches):
    """Yield a started collector, as the pytest plugin would."""
    plan = BACKEND.plan(switches, frozenset())
    collector = BACKEND.collector(Request(folder, plan.switches))
    collector.start()
    yield collector
    collector.stop()


def operators(device):
    import torch
    import torch_npu
    from torch.nn import functional

    norm = torch_npu.npu_rms_norm if device == "npu" else lambda x, gamma: functional.rms_norm(x, (8, 8), gamma)
    x, weight = torch.ones(8, 8, device=device), torch.ones(8, 8, device=device, requires_grad=True)
    return {
        "add": lambda: x + x,
        "add in place": lambda: x.add_(0),
        "matmul, with autograd": lambda: x @ weight,
        "softmax": lambda: x.softmax(0),
        "layer_norm": lambda: functional.layer_norm(x, (8,)),
        "npu_rms_norm": lambda: norm(x, x),
        "cast": x.half,
        "view": lambda: x.view(64),
    }


def transformer_pass(device):
    import torch

    layers = (torch.nn.TransformerEncoderLayer(8, 2, 8, dropout=0, device=device) for _ in range(4))
    model, x = torch.nn.Sequential(*layers), torch.ones(8, 2, 8, device=device)
    return lambda: model(x).sum().backward()


def microseconds(function, number=300):
    return min(timeit.repeat(function, number=number, repeat=15, timer=time.process_time)) / number * 1e6


def overhead(folder):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Passing(TorchDispatchMode):
        """The least that catching operators in Python can cost."""

        calls = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            Passing.calls += 1
            return function(*args, **(kwargs or {}))

    plain = {name: microseconds(function) for name, function in operators("cpu").items()}
    with Passing():
        passing = {name: microseconds(function) for name, function in operators("cpu").items()}
    with measuring(folder, {}):
        simulated = {name: microseconds(function) for name, function in operators("npu").items()}
    figures = {name: (plain[name], passing[name], simulated[name]) for name in plain}

    on_cpu, on_npu = map(transformer_pass, ("cpu", "npu"))
    Passing.calls = 0
    with Passing():
        on_cpu()
        calls, passed = Passing.calls, microseconds(on_cpu, 2)
    with measuring(folder, {}):
        whole = (microseconds(on_cpu, 2), passed, microseconds(on_npu, 2))
    return {**figures, f"mean of {calls} in a transformer, both passes": [time_us / calls for time_us in whole]}


def llama_trainer(length, **sizes):
    import torch
    import transformers

    config = transformers.LlamaConfig(**sizes)
    with torch.device("npu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        ids = torch.randint(config.vocab_size, (1, length))
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, model.num_parameters()


def large_step(folder):
    switches = {"shapes-only": "on"}
    BACKEND.begin_test(BACKEND.plan(switches, frozenset()))
    step, parameters = llama_trainer(2048)
    seconds = []
    with measuring(folder, switches) as collector:
        for index in range(2):
            began = time.process_time()
            collector.begin_step(index)
            step()
            collector.synchronize()
            collector.end_step(index)
            seconds.append(time.process_time() - began)
    return parameters, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def digest(folder):
    """Hash every table of a small Llama's capture."""
    step, _ = llama_trainer(32, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4)
    with measuring(folder, {"ai-core": "on", "task-memory": "on"}) as collector:
        for index in range(2):
            collector.begin_step(index)
            step()
            collector.synchronize()
            collector.end_step(index)
    tables = sorted(folder.rglob("*.csv"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in tables)).hexdigest(), len(tables)


def in_a_process(part, hash_seed="random"):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": hash_seed}
    command = [sys.executable, __file__, part.__name__]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main():
    print("| Operator on 8 x 8 | CPU | Empty dispatch mode | Simulator | Overhead |\n|---|--:|--:|--:|--:|")
    for name, (plain, passing, simulated) in in_a_process(overhead).items():
        print(f"| {name} | {plain:.1f} us | {passing:.1f} us | {simulated:.1f} us | {simulated - plain:.1f} us |")
    parameters, (first, later), mib = in_a_process(large_step)
    print(
        f"\nLlama with {parameters / 1e9:.1f}B parameters, 2,048 tokens, AdamW, shapes only: {first:.2f} s for the "
        f"first step, {later:.2f} s for the next, {mib:.0f} MiB for the whole process."
    )
    found = {tuple(in_a_process(digest, seed)) for seed in SEEDS}
    outcome = f"all {min(found)[1]} tables are the same bytes" if len(found) == 1 else "THE CAPTURES DIFFER"
    print(f"{len(SEEDS)} processes, each with its own hash seed and random weights: {outcome}.")


if __name__ == "__main__" and len(sys.argv) == 1:
    main()
elif __name__ == "__main__":
    (BACKEND,) = perfguard_backends()
    BACKEND.prepare(BackendOptions(Path(__file__).parent))
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(globals()[sys.argv[1]](Path(scratch))))
