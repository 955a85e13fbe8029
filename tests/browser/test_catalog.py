"""The page on the whole catalog, as `orchestral serve --fake` runs it."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.adapters.mocks.media import picture
from tests.browser.test_page import button, photo

pytestmark = pytest.mark.services

PLAN = {
    "Steps": [{"id": "idea", "pattern": "text-generation", "input": {"prompt": "Name a teapot."}}],
    "Output": {"values": {"name": "$idea.text"}},
}
# What the forms need beyond words in each required field.
TYPED = {
    "meta_plan": {label: json.dumps(value) for label, value in PLAN.items()},
    "meta_render-timeline": {"Timeline": json.dumps({"clips": [{"source": "videos[0]"}]})},
    "meta_script2video": {"Max shots": "2"},
    "meta_ugc-testimonial": {"Target seconds": "5"},
    "meta_explainer-short": {"Scene count": "2"},
    "meta_product-video": {"Brief": "A teapot", "Narration": "Pour slowly."},
}
SMALLEST_TARGET = """() => Math.min(...[...document.querySelectorAll("button, .button, select, summary")]
    .filter((target) => target.checkVisibility()).map((target) => target.getBoundingClientRect().height))"""


@pytest.fixture
def app():
    return ["catalog"]


async def open_form(page, pattern):
    await page.get_by_role("link", name="New job").click()
    await page.get_by_label("Pattern", exact=True).select_option(pattern)


def result(page):
    return page.get_by_role("region", name="Result")


async def jobs_of(page, server):
    return (await (await page.request.get(f"{server.url}jobs")).json())["jobs"]


async def use_earlier_result(field):
    await field.get_by_text("Use an earlier result").click()
    await field.get_by_role("button", name="Use ").last.click()


async def fill_in(page, pattern):
    await page.locator("form > details").evaluate("(more) => { more.open = true }")
    for label, text in TYPED.get(pattern, {}).items():
        await page.get_by_label(label, exact=True).fill(text)
    for field in reversed(await page.locator(".field:has(> :required:enabled)").all()):  # a filled slot leaves the list
        control = field.locator("> :is(input, textarea, select)")
        kind = await control.get_attribute("type")
        if kind == "file":
            await use_earlier_result(field)
        elif not await control.input_value():
            await control.fill("2" if kind == "number" else "Mia")
    if pattern == "meta_render-timeline":
        await use_earlier_result(page.locator(".field", has=page.get_by_label("Videos", exact=True)))
    if pattern == "meta_product-video":
        await page.get_by_label("Resolution").select_option("360p")


async def answer_until_the_result(page):
    question = page.locator(".question")
    while True:
        await expect(question.or_(result(page)).or_(page.get_by_role("alert")).first).to_be_visible()
        assert await page.get_by_role("alert").all_text_contents() == []
        if not await question.count():
            return
        for image in await question.locator("img").all():
            assert await image.evaluate("(image) => image.decode().then(() => image.naturalWidth)") > 0
        await expect(question).not_to_contain_text("no preview")
        card = await question.element_handle()
        await question.locator("button.picture, button.primary").first.click()
        await card.wait_for_element_state("hidden")


async def test_every_pattern_goes_from_its_form_to_its_result_at_the_price_shown(page, server):
    await expect(page.get_by_label("Pattern", exact=True)).to_have_value("text-to-image")
    offered = (
        await page.get_by_label("Pattern", exact=True)
        .locator("option")
        .evaluate_all("(all) => all.map((o) => o.value)")
    )
    assert len(offered) >= 22
    for pattern in offered:
        await open_form(page, pattern)
        await fill_in(page, pattern)
        await expect(page.locator(".quote strong")).to_be_visible()
        prices = [float(sum) for sum in re.findall(r"\$([\d.]+\d)", await page.locator(".quote strong").inner_text())]
        await button(page, "Start").click()
        await answer_until_the_result(page)
        await expect(result(page).locator("img, video, audio, .prose").first).to_be_visible()
        spent = (await (await page.request.get(server.url + page.url.partition("#/")[2])).json())["spend"]["total"]
        assert pattern.startswith("agent_") or prices[0] - 1e-9 <= spent <= prices[-1] + 1e-9, pattern
        if pattern == "meta_explainer-short":
            await expect(result(page).locator("figure").first).to_contain_text("Final video")
    assert {job["patternId"] for job in await jobs_of(page, server)} == set(offered)

    await expect(result(page)).to_contain_text("A fake drew one picture.")
    first = await result(page).locator("img").get_attribute("src")
    await page.get_by_role("button", name="Redo").nth(1).click()
    await button(page.get_by_role("dialog"), "Redo").click()
    await expect(page.get_by_text("Continues an earlier job")).to_be_visible()
    await expect(result(page).locator("img")).not_to_have_attribute("src", first)


async def test_a_picture_is_reused_taken_again_and_edited(page, server):
    await page.get_by_label("Prompt").fill("a fox")
    await button(page, "Start").click()
    first = await result(page).locator("img").get_attribute("src")
    await page.go_back()
    await expect(page.get_by_label("Prompt")).to_have_value("a fox")
    await expect(page.locator(".quote")).to_contain_text("for nothing")
    await page.get_by_label("Prompt").fill("a hare")
    await expect(page.locator(".quote")).to_contain_text("$0.01")
    await page.get_by_label("Prompt").fill("a fox")
    await button(page, "Start").click()
    await expect(page.get_by_text("nothing more was paid")).to_be_visible()

    await server.kill()
    await server.start()
    await button(page, "Another take").click()
    await expect(page.get_by_role("dialog")).to_contain_text("$0.01")
    await button(page, "Make it").click()
    await expect(page.get_by_text("This take $0.01 · All takes $0.02")).to_be_visible()
    second = await result(page).locator("img").get_attribute("src")
    assert second != first
    await expect(page.get_by_role("navigation").get_by_role("listitem")).to_have_text([re.compile("a fox.*Take 2")])

    await page.get_by_text("Edit or use in").click()
    await button(page, "Image to image").click()
    await page.get_by_label("Prompt").fill("at night")
    await button(page, "Start").click()
    await expect(page.get_by_role("region", name="Given").locator("img")).to_have_attribute("src", second)


async def test_bad_input_is_named_at_its_field_and_makes_no_job(page, server):
    await open_form(page, "image-to-image")
    await page.get_by_label("Prompt").fill("at night")
    source = page.get_by_label("Source", exact=True)
    for name, content, said in [
        ("a.txt", b"words", "is not a picture"),
        ("b.png", picture(size=(99, 99))[:-30], "cut off"),
    ]:
        await source.set_input_files({"name": name, "mimeType": "image/png", "buffer": content})
        await expect(page.locator(".field .problem")).to_contain_text(re.compile(f"{name}.*{said}"))
        await button(page, "Start").click()
    await source.set_input_files(photo())
    await expect(page.locator(".quote")).to_contain_text("$0.01")

    await open_form(page, "meta_image-best-of-n")
    await page.get_by_label("Made by").select_option("image-to-image")
    for label, text in {"Prompt": "at night", "Candidates": "2", "Target description": "dark"}.items():
        await page.get_by_label(label, exact=True).fill(text)
    await button(page, "Start").click()
    await expect(page.get_by_label("Source", exact=True)).to_be_focused()

    await open_form(page, "meta_plan")
    await page.get_by_label("Steps").fill(json.dumps([{"id": id, "pattern": "nope", "input": {}} for id in "abc"]))
    await page.get_by_label("Output").fill(json.dumps(PLAN["Output"]))
    await button(page, "Start").click()
    await expect(page.locator(".field .problem")).to_have_count(7)
    assert await jobs_of(page, server) == []


async def test_on_a_phone_an_emptied_line_and_a_no(page):
    await page.set_viewport_size({"width": 360, "height": 640})
    await open_form(page, "meta_explainer-short")
    await page.get_by_label("Topic").fill("Tides")
    await expect(page.locator(".quote")).to_contain_text("about $0.03 to $0.09")
    await expect(button(page, "Start")).to_be_in_viewport(ratio=1)
    await button(page, "Start").click()

    await page.get_by_label("Scene 1").fill(" ")
    await button(page, "Send").click()
    await expect(page.locator(".field .problem")).to_contain_text("cannot be empty")
    await page.get_by_label("Scene 1").fill("The moon pulls.")
    await button(page, "Send").press("Enter")
    await expect(page.get_by_role("region", name="Draw and narrate")).to_be_focused()
    await button(page, "No").press("Enter")
    await expect(result(page)).to_be_focused()
    await expect(result(page)).to_contain_text("Declined, nothing was made")
    assert await page.evaluate(SMALLEST_TARGET) >= 44
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
