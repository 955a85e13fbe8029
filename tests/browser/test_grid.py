"""The grid, reached as a user reaches it: by the commands, in a folder of their own."""

import asyncio
import csv
import os
import sys
import zipfile

import pytest
from playwright.async_api import expect

from tests.hosts.sample_app import ENVIRONMENT

pytestmark = pytest.mark.services

MARKUP = "<img src=x id=injected><b>bold</b>"
SHEET = f"SKU,Name\n001,teapot\n002,kettle\n003,{MARKUP}\n004,mug\n005,refuse this\n"


class Commands:
    def __init__(self, folder):
        self.folder, self.url, self.process = folder, None, None

    async def start(self, *words):
        command = [sys.executable, "-c", "from orchestral_hosts.cli import main; main()", *words]
        environment = os.environ | ENVIRONMENT | {"ORCHESTRAL_APP": "tests.hosts.sample_app:runtime"}
        self.process = await asyncio.create_subprocess_exec(
            *command, cwd=self.folder, env=environment, stderr=asyncio.subprocess.PIPE
        )

    async def serve(self, *words):
        await self.start(*words)
        line = (await self.process.stderr.readline()).decode()
        assert "http://" in line, line
        return line.split()[-1]

    def bill(self):
        return (self.folder / "bill").read_text().splitlines()


@pytest.fixture
async def server(tmp_path):
    commands = Commands(tmp_path)
    yield commands
    if commands.process.returncode is None:
        commands.process.kill()
    await commands.process.communicate()


@pytest.fixture
async def page(chromium):
    page, faults = await chromium.new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    assert faults == []


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def tile(page, key):
    return page.get_by_role("article", name=key, exact=True)


async def test_two_rows_are_rejected_and_remade_and_the_approved_are_downloaded(page, server, tmp_path):
    (tmp_path / "products.csv").write_text(SHEET)
    await server.start(
        "batch", "text-to-image", "products.csv", "prompt={Name}", "--key=SKU", "--budget=1.25", "-o", "out", "--yes"
    )
    await server.process.communicate()
    await page.goto(await server.serve("review", "out"))
    await expect(tile(page, "005")).to_contain_text("will not refuse this")
    await expect(tile(page, "003")).to_contain_text(MARKUP)

    await button(tile(page, "001"), "Approve").click()
    await expect(tile(page, "002")).to_be_focused()
    await page.keyboard.press("r")
    await page.keyboard.type(f"dark {MARKUP}\n")
    await expect(tile(page, "003")).to_be_focused()
    for key in ("a", "ArrowLeft", "u"):
        await page.keyboard.press(key)
    await button(tile(page, "004"), "Reject").click()
    await button(page.get_by_role("dialog"), "Reject").click()
    await expect(button(page, "Remake 2 rejected")).to_be_visible()
    await page.reload()
    await expect(tile(page, "002")).to_contain_text(f"dark {MARKUP}")
    assert await page.locator("#injected").count() == 0
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as file:
        assert [row["decision"] for row in csv.DictReader(file)] == ["approved", "rejected", "", "rejected", ""]

    await button(page, "Remake 2 rejected").click()
    dialog = page.get_by_role("dialog", name="Remake 2 rows?")
    await expect(dialog).to_contain_text("This would cost $0.50.")
    await expect(dialog).to_contain_text("All of them need $1.50.")
    assert len(server.bill()) == 4
    await dialog.get_by_label("Budget").fill("1.5")
    await button(dialog, "Remake").click()
    await expect(button(page, "To review 3")).to_be_visible()
    await expect(page.get_by_text("Spent $1.50 of $1.50")).to_be_visible()
    assert sorted(server.bill()[4:]) == ["kettle", "mug"]

    await tile(page, "002").press("a")
    await tile(page, "004").press("a")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download 3 approved").click()
    assert (await download.value).suggested_filename == "out-approved.zip"
    with zipfile.ZipFile(await (await download.value).path()) as archive:
        assert archive.namelist() == ["001.png", "002.png", "004.png"]
        assert archive.read("002.png") == (tmp_path / "out/files/002.png").read_bytes()


async def test_a_batch_starts_from_an_uploaded_sheet_and_its_picks_are_made_in_the_grid(page, server):
    await page.goto(await server.serve("serve", "--port=0"))
    await page.get_by_role("link", name="Batches").click()
    sheet = b"Spring range\n\nSKU;Name\nA;fox\nB;owl\n"
    await page.get_by_label("Sheet").set_input_files({"name": "logos.csv", "mimeType": "text/csv", "buffer": sheet})
    await expect(page.get_by_label("Key column")).to_have_value("SKU")
    await page.get_by_label("Pattern").select_option("meta_logo")
    await page.get_by_label("Topic").fill("{Nmae}")
    await button(page, "Check the rows and get a price").click()
    await expect(page.get_by_role("alert")).to_contain_text("Did you mean 'Name'?")
    await page.get_by_label("Topic").fill("{Name}")
    await button(page, "Check the rows and get a price").click()
    await page.get_by_label("Budget").fill("1")
    await button(page.get_by_role("dialog", name="Start 2 rows?"), "Start").click()

    await expect(button(page, "Needs you 2")).to_be_visible()
    await expect(tile(page, "A").locator("img").first).not_to_have_js_property("naturalWidth", 0)
    await tile(page, "A").press("2")
    await expect(tile(page, "B")).to_be_focused()
    await tile(page, "B").locator("button").first.click()
    await button(page, "Approve the other 2").click()
    await button(page.get_by_role("dialog"), "Approve").click()
    await expect(page.get_by_role("link", name="Download 2 approved")).to_be_visible()
    assert sorted(server.bill()) == ["fox 1", "fox 2", "owl 1", "owl 2"]
