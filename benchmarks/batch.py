"""`orchestral batch` as a process, judged by a mock provider's bill.

python benchmarks/batch.py kills --rows 1000       five SIGKILLs, a budget that runs out, then an edit and a delete
python benchmarks/batch.py unchanged --rows 10000  the time and memory of a run that has nothing to do
"""

import argparse
import asyncio
import csv
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir
from pathlib import Path

from orchestral_adapters.fake import fake_model
from orchestral_core import Policy
from orchestral_patterns import atomic_patterns
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

PRICE, KILLS, CONCURRENCY = 0.25, 5, 8


def runtime():
    async def provider(input, ctx):
        with open("bill", "a") as file:
            file.write(f"{input.prompt}\n")
        if Path("kill-at").exists() and len(bill()) >= int(Path("kill-at").read_text()):
            asyncio.get_running_loop().call_later(random.uniform(0, 0.01), os.kill, os.getpid(), signal.SIGKILL)
        await asyncio.sleep(0.005)
        return f"A slogan for {input.prompt}"

    return InlineRuntime(
        store=SqliteJobStore("state/jobs.db"),
        media=DirectoryMediaStore("state/media"),
        models=[fake_model("text-generation", reply=provider)],
        patterns=atomic_patterns(),
        policy=Policy(prices={"fake": PRICE}),
    )


def start(*options, sheet="rows.csv"):
    command = [sys.executable, "-c", "from orchestral_hosts.cli import main; main()", "batch", "text-generation", sheet]
    command += ["prompt={Name}", "--key=SKU", "-o", "out", "--yes", "--app=batch:runtime", *options]
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def bill():
    return Path("bill").read_text().splitlines() if Path("bill").exists() else []


def results():
    with open("out/results.csv", newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write(rows):
    Path("rows.csv").write_text("SKU,Name\n" + "".join(f"{key},{name}\n" for key, name in rows))


def kills(rows):
    affordable = len(rows) * 9 // 10
    for calls in sorted(random.Random(1).sample(range(1, affordable // 2), KILLS)):
        Path("kill-at").write_text(str(calls))
        assert start(f"--budget={affordable * PRICE}").wait() == -signal.SIGKILL
    Path("kill-at").unlink()
    start().wait()
    assert affordable - KILLS * CONCURRENCY <= len(bill()) <= affordable, "the budget did not hold"
    print(f"After {KILLS} kills, a budget for {affordable} calls paid for {len(bill())}.")

    start(f"--budget={2 * len(rows) * PRICE}").wait()
    failed = [row for row in results() if row["status"] != "done"]
    assert max(Counter(bill()).values()) == 1, "a row was paid for twice"
    assert all("may have been billed" in row["error"] for row in failed), failed
    print(f"With a larger budget: {len(bill())} calls, none twice; {len(failed)} rows are uncertain.")

    before = len(bill())
    assert start(*(f"--redo={row['SKU']}" for row in failed)).wait() == 0
    assert sorted(bill()[before:]) == sorted(row["Name"] for row in failed)

    before = len(bill())
    write([(rows[0][0], "edited"), *rows[2:]])
    assert start().wait() == 0 and bill()[before:] == ["edited"] and len(results()) == len(rows) - 1
    print("--redo repeated only those. One edit and one delete cost one call.")


def unchanged(rows):
    from openpyxl import Workbook

    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [("SKU", "Name"), *rows]:
        sheet.append(row)
    book.save("rows.xlsx")
    for name, sheet in [("First run", "rows.csv"), ("Unchanged CSV", "rows.csv"), ("Unchanged XLSX", "rows.xlsx")]:
        began = time.monotonic()
        _, status, usage = os.wait4(start(f"--budget={len(rows) * PRICE}", sheet=sheet).pid, 0)
        assert status == 0 and len(bill()) == len(rows)
        seconds, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
        print(f"{name}: {seconds:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", choices=["kills", "unchanged"])
    parser.add_argument("--rows", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write(rows := [(f"{number:05}", f"product {number}") for number in range(arguments.rows)])
        {"kills": kills, "unchanged": unchanged}[arguments.scenario](rows)
