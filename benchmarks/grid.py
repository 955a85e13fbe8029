"""How long the grid of a finished batch takes to open in Chromium, and to store a decision.

usage: python -m benchmarks.grid [ROWS]
Prints JSON, in seconds. Each opening is in a new browser context, with an empty cache, and ends when every picture on
the screen has loaded. The first is also the server's first request. `cpu` is that of the server and the browser's
processes together, which a busy machine changes less than the wall time. It needs Linux and the system's chromium.
"""

import asyncio
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.async_api import CDPSession, async_playwright

from orchestral_adapters.fake import fake_models
from orchestral_hosts.batch import run_batch
from orchestral_patterns import atomic_patterns
from orchestral_runtime import DirectoryMediaStore, InlineRuntime
from orchestral_runtime.sqlite import SqliteJobStore

OPENINGS = 5
IS_SHOWN = """(rows) => {
    const tiles = [...document.querySelectorAll(".tile")];
    const onScreen = tiles.filter((tile) => tile.getBoundingClientRect().top < innerHeight);
    return tiles.length === rows && onScreen.every((tile) => tile.querySelector("img")?.naturalWidth);
}"""


def runtime(folder: Path = Path()) -> InlineRuntime:
    store, media = SqliteJobStore(folder / "jobs.db"), DirectoryMediaStore(folder / "media")
    return InlineRuntime(store=store, media=media, models=fake_models(), patterns=atomic_patterns())


async def cpu_seconds(browser: CDPSession, server_pid: int) -> dict[int, float]:
    """By process, since those of a closed page leave the list."""
    ticks = Path(f"/proc/{server_pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    processes = (await browser.send("SystemInfo.getProcessInfo"))["processInfo"]
    return {each["id"]: each["cpuTime"] for each in processes} | {
        server_pid: sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    }


async def measure(url: str, rows: int, server_pid: int) -> dict[str, object]:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        session, openings, cpu = await browser.new_browser_cdp_session(), [], []
        for _ in range(OPENINGS):
            page = await browser.new_page(viewport={"width": 1920, "height": 1080}, bypass_csp=True)
            before, began = await cpu_seconds(session, server_pid), time.monotonic()
            await page.goto(url)
            await page.wait_for_function(IS_SHOWN, arg=rows)
            openings.append(round(time.monotonic() - began, 2))
            after = await cpu_seconds(session, server_pid)
            cpu.append(round(sum(used - before.get(pid, 0) for pid, used in after.items()), 2))
            if len(openings) < OPENINGS:
                await page.close()
        began = time.monotonic()
        await page.locator(".tile").first.press("a")
        await page.wait_for_function("() => document.querySelector('[data-state=approved]')")
        return {"rows": rows, "open": openings, "cpu": cpu, "approve": round(time.monotonic() - began, 2)}


async def main(rows: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sheet = folder / "products.csv"
        sheet.write_text("SKU,prompt\n" + "".join(f"{n:05},product {n} on a table\n" for n in range(rows)))
        async with runtime(folder) as making:
            await run_batch(making, "text-to-image", sheet, key="SKU", output=folder / "out")
        start = f"import sys; sys.path.append({str(Path.cwd())!r}); from orchestral_hosts.cli import main; main()"
        command = [sys.executable, "-c", start, "review", "out", "--app", "benchmarks.grid:runtime"]
        server = await asyncio.create_subprocess_exec(*command, cwd=folder, stderr=asyncio.subprocess.PIPE)
        assert server.stderr is not None
        try:
            url = (await server.stderr.readline()).decode().split()[-1]
            print(json.dumps(await measure(url, rows, server.pid)))
        finally:
            server.terminate()
            await server.communicate()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000))
