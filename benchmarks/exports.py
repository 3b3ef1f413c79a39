"""How long a round of many small tests spends on exports, when one export takes seconds.

    python benchmarks/exports.py [--tests 100] [--export-s 2]

Runs pytest once with each of CANN's collectors, against the stand-in msprof of tests/standins. The time on
exports is that during which at least one export was under way. The last row is what
a script would do: one `msprof --export=on` after another.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.standins import installed_cann

IN_PROCESS = 'npu_profile(device.launch, "MatMul", 100 + size)'
AS_PROGRAM = 'npu_profile.command([sys.executable, "-S", "kernel.py"])'
ROUNDS = {
    "`msprof`": ("msprof", IN_PROCESS),
    "`msprof`, each test a program": ("msprof", AS_PROGRAM),
    "`msprof-dynamic`": ("msprof-dynamic", IN_PROCESS),
    "`pyacl`": ("pyacl", IN_PROCESS),
}
SAMPLE = 5
TESTS = """
import sys
import pytest
from standin import device

@pytest.mark.npu_profile(budget={{"device_time": "1s"}})
@pytest.mark.parametrize("size", range({count}))
def test_kernel(npu_profile, size):
    {body}
"""
PROGRAM = """
from standin import device
device.launch("MatMul", 100)
device.runtime.synchronize()
"""


def covered_s(intervals):
    """Return the length of the union of the intervals."""
    total, reached = 0.0, 0.0
    for start, end in sorted(intervals):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def run_round(cann, backend, body, count):
    """Return the number of exports, the seconds spent on them, and the seconds of the whole run."""
    project = Path(tempfile.mkdtemp(prefix=f"{backend}_", dir=cann.folder))
    (project / "kernel.py").write_text(PROGRAM)
    (project / "pytest.ini").write_text("[pytest]\n")
    (project / "test_kernels.py").write_text(TESTS.format(count=count, body=body))
    options = [f"--npuprof-backend={backend}", "--npuprof-against=none", "--npuprof-runs=1", "--npuprof-keep=all"]
    argv = [sys.executable, "-m", "pytest", "-q", "--npuprof", "--npuprof-report=report.json", *options]
    before, began = len(cann.calls("exported")), time.monotonic()
    result = subprocess.run(argv, cwd=project, env=os.environ | cann.environment(), capture_output=True, text=True)
    whole_s = time.monotonic() - began
    verdicts = [] if result.returncode else json.loads((project / "report.json").read_text())["tests"]
    if [test["verdict"] for test in verdicts] != ["passed"] * count:
        sys.exit(f"Not every test passed with {backend}:\n{result.stdout}{result.stderr}")
    exports = cann.calls("exported")[before:]
    return len(exports), covered_s(exports), whole_s


def one_at_a_time_s(cann):
    """Return the seconds that an export takes by itself, over a sample of the captures that pyacl kept."""
    captures = sorted(cann.folder.glob("pyacl_*/**/PROF_*"))[:SAMPLE]
    began = time.monotonic()
    for capture in captures:
        argv = [cann.msprof, "--export=on", f"--output={capture}"]
        subprocess.run(argv, env=os.environ | cann.environment(), capture_output=True, check=True)
    return (time.monotonic() - began) / len(captures)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tests", type=int, default=100)
    parser.add_argument("--export-s", type=float, default=2)
    arguments = parser.parse_args()
    print(f"{arguments.tests} tests, {arguments.export_s:g} s an export, {os.cpu_count()} cores\n")
    print("| Backend | Exports | Time on exports | Whole round |\n| --- | --- | --- | --- |")
    with installed_cann() as cann:
        cann.configure(export_s=arguments.export_s)
        for title, (backend, body) in ROUNDS.items():
            count, exports_s, whole_s = run_round(cann, backend, body, arguments.tests)
            print(f"| {title} | {count} | {exports_s:.1f} s | {whole_s:.1f} s |", flush=True)
        serial_s = one_at_a_time_s(cann) * arguments.tests
        print(f"| one at a time, scaled from {SAMPLE} | {arguments.tests} | {serial_s:.1f} s | |")


if __name__ == "__main__":
    main()
