"""Time `perfguard compare` on large captures, whole process, beside the vendor's `msprof-analyze compare`.

    python benchmarks/read_speed.py KERNEL_DETAILS_CSV --peer PEER_VENV/bin/msprof-analyze

The rows of a real kernel_details.csv are repeated as further steps, each duration varied by up to 2%. On the new
side one operator type takes 20% longer, and a run of perfguard counts only if it reports that regression.
"""

import argparse
import csv
import io
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

PERFGUARD = [sys.executable, "-m", "perfguard"]
SLOWDOWN = 1.2
OURS, PEER = "`perfguard compare`", "`msprof-analyze compare`"
TENFOLD = f"{OURS}, ten times the rows"
BARE_READ = """
import sys, pandas, pyarrow.csv as csv
columns = ["Step Id", "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Input Shapes"]
options = csv.ConvertOptions(include_columns=columns, auto_dict_encode=True, auto_dict_max_cardinality=10_000)
for path in sys.argv[1:]:
    print(csv.read_csv(path, convert_options=options).num_rows)
"""


def line_of(cells):
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(cells)
    return text.getvalue()


class Template:
    """A real step's rows, ready to be written again at other times."""

    def __init__(self, path):
        with path.open(newline="") as file:
            self.header, *rows = csv.reader(file)
        start, kind = self.header.index("Start Time(us)"), self.header.index("Type")
        if not self.header[0].startswith("Step") or self.header[start + 1] != "Duration(us)":
            raise SystemExit(f"{path} must be a kernel_details.csv of torch_npu with steps, at Level1 or above.")
        self.rows = [
            (
                line_of(r[1:start]),
                int(r[start].strip().replace(".", "")),
                float(r[start + 1]),
                line_of(r[start + 2 :]),
                r[kind],
            )
            for r in rows
        ]
        self.period_ns = max(begin + int(us * 1000) for _, begin, us, _, _ in self.rows) - self.rows[0][1] + 10**6
        totals = Counter()
        for _, _, duration_us, _, type_ in self.rows:
            totals[type_] += 0 if type_.startswith("hcom") else duration_us
        self.slowed = totals.most_common(1)[0][0]

    def write(self, folder, size, *, slower=False, rank=0):
        output = folder / "ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        (folder / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": rank}))
        (output / "trace_view.json").write_text("[]")  # The peer refuses a folder without one.
        draw = random.Random(f"{rank} {slower}").random
        with (output / "kernel_details.csv").open("w") as file:
            file.write(line_of(self.header) + "\n")
            delay_ns = 0  # A kernel that takes longer holds up all that follow.
            for step, first in enumerate(range(0, size, len(self.rows))):
                lines = []
                for before, start_ns, real_us, after, type_ in self.rows[: size - first]:
                    digits = str(start_ns + step * self.period_ns + delay_ns)
                    duration_us = (
                        real_us * (0.98 + 0.04 * draw()) * (SLOWDOWN if slower and type_ == self.slowed else 1)
                    )
                    delay_ns += int((duration_us - real_us) * 1000)
                    lines.append(f"{step},{before},{digits[:-3]}.{digits[-3:]}\t,{duration_us:.3f},{after}\n")
                file.writelines(lines)
        return folder


def measure(argv, folder):
    """Return wall seconds, CPU seconds, peak MiB of the largest process, and what was printed."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(argv, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        _, _, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        process.wait()
        output.seek(0)
        return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read()


def compare(template, base, new, *options):
    *figures, printed = measure([*PERFGUARD, "compare", base, new, "--json", *options], base.parent)
    if '"verdict": "regressed"' not in printed or template.slowed not in printed:
        raise SystemExit(f"perfguard did not report the slower {template.slowed}:\n{printed[:2000]}")
    return figures


def compare_with_peer(peer, base, new):
    output = Path(tempfile.mkdtemp(dir=base.parent))
    argv = [peer, "compare", "-bp", base, "-d", new, "-o", output, "--enable_kernel_compare", "--force"]
    *figures, printed = measure(argv, base.parent)
    if not any(output.glob("*.xlsx")):
        raise SystemExit(f"The peer wrote no result:\n{printed[-2000:]}")
    return figures


def read_barely(base, new):
    """The least that a reader on Arrow and pandas can cost: seven columns parsed, and nothing checked or judged."""
    paths = [next(side.rglob("kernel_details.csv")) for side in (base, new)]
    *figures, printed = measure([sys.executable, "-c", BARE_READ, *paths], base.parent)
    if not printed.replace("\n", "").isdecimal():
        raise SystemExit(f"The bare read failed:\n{printed[-2000:]}")
    return figures


def pair(template, folder, size):
    return [template.write(folder / f"{side}_ascend_pt", size, slower=side == "new") for side in ("base", "new")]


def ranks(template, folder, size):
    for side, rank in itertools.product(("base", "new"), range(64)):
        template.write(folder / side / f"rank{rank}_ascend_pt", size, slower=side == "new", rank=rank)
    return folder / "base", folder / "new"


def medians(commands, repeats):
    """Run the commands in turns, so that a machine whose speed drifts treats them alike."""
    os.sync()
    turns = [{label: command() for label, command in commands.items()} for _ in range(repeats)]
    return {
        label: [statistics.median(turn[label][index] for turn in turns) for index in range(3)] for label in commands
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a real kernel_details.csv")
    parser.add_argument("--peer", type=Path, help="msprof-analyze, in an environment of its own")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5, help="runs of each command; the median is shown")
    parser.add_argument("--no-scaling", action="store_true", help="skip ten times the rows, and 64 ranks")
    arguments = parser.parse_args()
    template, rows = Template(arguments.source), arguments.rows

    with tempfile.TemporaryDirectory(prefix="read_speed_") as name:
        top = Path(name)
        # Both tools run from compiled bytecode, as they do once pip has installed them.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(top / "bytecode")
        small, sides = pair(template, top / "small", 10 * len(template.rows)), pair(template, top / "sides", rows)
        compare(template, *small)
        commands = {OURS: partial(compare, template, *sides)}
        if arguments.peer:
            compare_with_peer(arguments.peer.absolute(), *small)
            commands[PEER] = partial(compare_with_peer, arguments.peer.absolute(), *sides)
        commands["Importing pandas, and pyarrow reading seven columns"] = partial(read_barely, *sides)
        commands[f"{OURS}, gating an AI Core counter"] = partial(commands[OURS], "--tolerance", "aic_mac_ratio=10%")
        if not arguments.no_scaling:
            commands[TENFOLD] = partial(compare, template, *pair(template, top / "tenfold", 10 * rows))
            commands[f"{OURS}, 64 ranks of {rows // 20:,} rows"] = partial(
                compare, template, *ranks(template, top / "ranks", rows // 20)
            )
        size_mb = next(sides[0].rglob("kernel_details.csv")).stat().st_size / 1e6
        found = medians(commands, arguments.repeats)

    print(f"{rows:,} rows of {len(template.header)} columns, {size_mb:.0f} MB a side; {os.cpu_count()} cores\n")
    print("| Command | Wall (s) | CPU (s) | Peak (MiB) |\n|---|--:|--:|--:|")
    for label, (wall_s, cpu_s, peak_mib) in found.items():
        print(f"| {label} | {wall_s:.2f} | {cpu_s:.2f} | {peak_mib:,.0f} |")
    ours = found[OURS]
    if peer := found.get(PEER):
        print(f"\n{peer[0] / ours[0]:.1f} times the peer's speed, in {ours[2] / peer[2]:.0%} of its memory.")
    if tenfold := found.get(TENFOLD):
        print(f"Ten times the rows take {tenfold[0] / ours[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
