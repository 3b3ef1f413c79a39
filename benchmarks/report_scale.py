"""Time and size of each report for a suite of 500 tests, and the time that Chromium takes to open the HTML.

    python benchmarks/report_scale.py

The figures of the tests are made up, from a fixed seed; the verdicts are the gate's own.
"""

import argparse
import random
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from perfguard.report.plots import draw
from perfguard.report.text import summary
from perfguard.report.writing import write_reports
from support.browser import chromium, find_chromium
from support.results import judged, measured, registry, report_of
from support.runs import op, scaled

OPENINGS = 5


def result(number, operator_count, slower):
    rng = random.Random(number)
    operators = [
        op(f"Kernel{i}", rng.lognormvariate(4, 1), shapes=f"{rng.randrange(8, 4096)},1024", source=f"model.py:{i + 1}")
        for i in range(operator_count)
    ]
    now = [scaled(o, rng.uniform(1.2, 2)) if slower and i % 3 == 0 else o for i, o in enumerate(operators)]
    return judged(measured(*now, seed=1), measured(*operators), test_id=f"tests/test_model.py::test_layer[{number}]")


def timed(function, *arguments, **keywords):
    start = time.perf_counter()
    value = function(*arguments, **keywords)
    return time.perf_counter() - start, value


def measure(results, folder):
    """Return the cells of one column of the table."""
    seconds, plots = timed(lambda: [draw(one, folder / "plots") for one in results])
    report = report_of(*(replace(r, plots=tuple(map(str, paths))) for r, paths in zip(results, plots, strict=True)))
    cells = {"Plots": f"{seconds:.1f} s for {sum(map(len, plots)):,}"}
    seconds, text = timed(summary, report, width=120, colour=False)
    cells["Terminal summary"] = f"{seconds:.2f} s, {len(text.splitlines())} lines"
    for name, suffix in (("JSON", "json"), ("Markdown", "md"), ("CSV", "csv"), ("HTML", "html")):
        path = folder / f"report.{suffix}"
        seconds, problems = timed(write_reports, report, [path], folder, registry())
        if problems:
            raise SystemExit("\n".join(problems))
        cells[name] = f"{seconds:.2f} s, {path.stat().st_size / 1e3:,.0f} kB"
    return cells | (in_browser(path) if find_chromium() else {"Opening the HTML": "no Chromium on PATH"})


def in_browser(page):
    with chromium() as tab:
        opening = median(timed(tab.open, page)[0] for _ in range(OPENINGS))
        expanding = timed(tab.click, ".test:last-of-type summary")[0]
    return {"Opening the HTML": f"{opening:.2f} s", "Expanding one test": f"{expanding:.2f} s"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tests", type=int, default=500)
    parser.add_argument("--operators", type=int, default=50)
    options = parser.parse_args()
    columns = {}
    for every in (50, 1):
        results = [result(number, options.operators, number % every == 0) for number in range(options.tests)]
        regressed = sum(one.verdict == "regressed" for one in results)
        with tempfile.TemporaryDirectory() as folder:
            columns[f"{regressed} of {options.tests} regressed"] = measure(results, Path(folder))
    print(f"| | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(cells[name] for cells in columns.values())} |")


if __name__ == "__main__":
    main()
