"""The page on a provider's mock, judged by the orders that the mock received."""

import pytest
from playwright.async_api import expect

from tests.adapters.mocks.queues import ReplicateMock
from tests.adapters.mocks.server import Reply, route
from tests.browser.test_page import button

pytestmark = pytest.mark.services


class ReportingMock(ReplicateMock):
    progress = (0.25, "Warming up")

    @route("GET", "/progress", "progress", public=True)
    def report(self, request):
        return Reply(list(self.progress))


@pytest.fixture
def mock():
    with ReportingMock() as mock:
        yield mock


@pytest.fixture
def app(mock):
    return ["replicate", mock.origin]


async def test_a_refusal_then_progress_and_a_cancel_in_the_middle_of_a_call(page, mock):
    mock.next("poll", mock.refused)
    await page.get_by_label("Prompt").fill("something flagged")
    await button(page, "Start").click()
    await expect(page.get_by_role("alert")).to_contain_text("flagged as sensitive")
    assert (await page.get_by_role("main").inner_text()).count("flagged as sensitive") == 1

    mock.running = True
    await page.go_back()
    await expect(page.get_by_label("Prompt")).to_have_value("something flagged")
    await page.get_by_label("Prompt").fill("a fox")
    await button(page, "Start").click()
    await expect(page.get_by_role("heading", name="Warming up")).to_be_visible()
    mock.progress = (0.5, "Drawing")
    await expect(page.get_by_role("progressbar")).to_have_js_property("value", 0.5)
    await button(page, "Cancel").click()
    await button(page, "Cancel job").click()
    await expect(page.get_by_role("main").get_by_text("Cancelled", exact=True)).to_be_visible()
    await expect(page.get_by_role("progressbar")).to_be_hidden()

    mock.running = False
    await button(page, "Resume").click()
    await expect(page.get_by_role("dialog")).to_contain_text("$0.04")
    assert (len(mock.seen("order")), mock.cancelled) == (2, {"job-2"})
    await button(page.get_by_role("dialog"), "Resume").click()
    await expect(page.get_by_role("region", name="Result").locator("img")).to_be_visible()
    assert len(mock.seen("order")) == 3
