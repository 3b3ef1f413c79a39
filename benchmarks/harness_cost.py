"""What the plugin costs: at pytest's start when it is off, and for each step and passing test when it is on.

    python benchmarks/harness_cost.py

Builds three environments (pytest alone, with pytest-benchmark, with this checkout), so it needs pip's index.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STARTS = 200
REPEATS = 3

# A collector that costs nothing, so that what remains is the harness. It leaves a real op_summary of ten kernels
# a step, which the real parser reads.
CONFTEST = """
import time
import perfguard

HEADER = "Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us),Input Shapes,Input Data Types\\n"

class Free(perfguard.Collector):
    def __init__(self, request):
        self.request, self.step = request, 0
    def end_step(self, index):
        self.step = index + 1
    def clock_ns(self):
        return 10**15 + self.step * 10**6 + self.inside
    inside = 0
    def begin_step(self, index):
        self.inside = 0
    def synchronize(self):
        self.inside = 999_000
    def stop(self):
        kernels = range(10 if self.step < 100 else 1)
        rows = (
            f'op{k},Op{k},AI_CORE,{10**12 + step * 1000 + k * 60}.000,50.000,"8,8",FLOAT16\\n'
            for step in range(self.step) for k in kernels
        )
        (self.request.folder / "op_summary_1.csv").write_text(HEADER + "".join(rows))

class Backend(perfguard.Backend):
    name, deterministic = "free", True
    def collector(self, request):
        return Free(request)

def perfguard_backends():
    return [Backend()]
"""

STEP_TEST = """
import json, pathlib, time, pytest

def save(first, last, count):
    pathlib.Path("step.json").write_text(json.dumps((last - first) / count))

@pytest.mark.npu_profile(steps=20000, warmup=0)
def test_npu_profile(npu_profile):
    stamps = [time.perf_counter() for _ in npu_profile.steps()]
    save(stamps[0], stamps[-1], len(stamps) - 1)

def test_benchmark(benchmark):
    stamps = []
    benchmark.pedantic(lambda: stamps.append(time.perf_counter()), rounds=20000)
    save(stamps[0], stamps[-1], len(stamps) - 1)
"""

BODIES = {
    "pytest": "def test_it(n):\n    for _ in range(13): pass",
    "pytest-benchmark": "def test_it(n, benchmark):\n    benchmark.pedantic(lambda: None, rounds=10, warmup_rounds=3)",
    "perfguard": "def test_it(n, npu_profile):\n    npu_profile(lambda: None)",
}
ON = ("--npuprof", "--npuprof-backend=free")


def timed(python, folder, *arguments):
    """Return the seconds that one pytest process takes."""
    started = time.perf_counter()
    done = subprocess.run([python, "-m", "pytest", "-q", *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - started


def environment(folder, *requirements):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / "bin/python"
    subprocess.run([python, "-m", "pip", "install", "-qq", "pytest", *requirements], check=True)
    return python


def project(folder, tool, tests):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "pytest.ini").write_text("[pytest]\nmarkers = npu_profile\n")
    (folder / "test_it.py").write_text(tests)
    if tool == "perfguard":
        (folder / "conftest.py").write_text(CONFTEST)
    return folder


def start_ms(pythons, folder):
    """Return each tool's median addition to a run of one empty test. The tools take turns, so drift cancels."""
    project(folder, "pytest", "def test_it(): pass")
    rounds = [{tool: timed(python, folder) for tool, python in pythons.items()} for _ in range(STARTS + 2)][2:]
    print(f"pytest alone runs an empty test in {1e3 * statistics.median(t['pytest'] for t in rounds):.0f} ms.\n")
    return {tool: 1e3 * statistics.median(times[tool] - times["pytest"] for times in rounds) for tool in pythons}


def step_us(tool, python, folder):
    project(folder, tool, STEP_TEST)
    arguments = ("-k", "test_npu_profile", *ON) if tool == "perfguard" else ("-k", "test_benchmark")
    figures = []
    for _ in range(REPEATS):
        timed(python, folder, *arguments)
        figures.append(1e6 * json.loads((folder / "step.json").read_text()))
    return statistics.median(figures)


def suite_s(tool, python, folder, count):
    """Return the time of a whole run of passing tests. Ours compares with baselines and writes the history."""
    project(folder, tool, f"import pytest\n@pytest.mark.parametrize('n', range({count}))\n{BODIES[tool]}\n")
    arguments = ()
    if tool == "perfguard":
        timed(python, folder, *ON, "--npuprof-update")
        arguments = (*ON, "--npuprof-fail-on=new,incomparable,inconclusive,regressed")
    return min(timed(python, folder, *arguments) for _ in range(REPEATS))


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or pytest would rewrite each plugin's modules at every start.
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        installs = {"pytest": (), "pytest-benchmark": ("pytest-benchmark",), "perfguard": (ROOT,)}
        pythons = {tool: environment(scratch / tool, *requirements) for tool, requirements in installs.items()}
        folder, tools = scratch / "project", ("perfguard", "pytest-benchmark")
        rows = {
            "Installed but off, added to pytest's start (ms)": start_ms(pythons, folder),
            "On, added to a step (us)": {tool: step_us(tool, pythons[tool], folder) for tool in tools},
        }
        suites = {(tool, n): suite_s(tool, pythons[tool], folder, n) for tool in pythons for n in (1, 100, 1000)}
    added = {(tool, n): suites[tool, n] - suites["pytest", n] for tool, n in suites}
    rows["On, added once to a run (ms)"] = {tool: 1e3 * added[tool, 1] for tool in tools}
    for count in (100, 1000):
        rows[f"On, added to each further passing test of {count:,} (ms)"] = {
            tool: 1e3 * (added[tool, count] - added[tool, 1]) / (count - 1) for tool in tools
        }
    print("| | perfguard | pytest-benchmark |\n|---|---:|---:|")
    for title, figures in rows.items():
        print(f"| {title} | " + " | ".join(f"{figures[tool]:.1f}" for tool in tools) + " |")


if __name__ == "__main__":
    main()
