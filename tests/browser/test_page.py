import io
import json
import re

import av
import pytest
from PIL import Image
from playwright.async_api import expect

pytestmark = pytest.mark.services

MARKUP = '<img src=x id=injected onerror="document.title=1"><b>bold</b>'
PLAY = """async (video) => {
    video.muted = true;
    await video.play();
    video.currentTime = video.duration - 0.3;
    await new Promise((resolve) => (video.onended = resolve));
    return [video.videoWidth, video.videoHeight];
}"""


def photo():
    file = io.BytesIO()
    Image.radial_gradient("L").convert("RGB").save(file, "JPEG")
    return {"name": "teapot.jpg", "mimeType": "image/jpeg", "buffer": file.getvalue()}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def ledger_of(page, server):
    response = await page.request.get(server.url + page.url.partition("#/")[2])
    return [entry["step"] for entry in (await response.json())["spend"]["entries"] if entry["status"] == "billed"]


async def test_a_product_video_from_a_photo_across_a_restart(page, server):
    await page.get_by_label("Pattern").select_option("meta_product-video")
    await page.get_by_label("Photo", exact=True).set_input_files(photo())
    await page.get_by_label("Brief").fill("A cast-iron teapot for slow mornings")
    await page.get_by_text("More options").click()
    await page.get_by_label("Resolution").select_option("360p")
    await page.get_by_label("Narration").fill("Pour slowly.\nStay a while.")
    await button(page, "Start").click()

    drafts = page.get_by_role("region", name="Which draft should be filmed?").locator("button:has(img)")
    await expect(drafts).to_have_text(["Draft 1", "Draft 2", "Draft 3"])
    paid_before = await ledger_of(page, server)
    await server.kill()
    await expect(page.get_by_text("The server cannot be reached")).to_be_visible()
    await server.start()
    await expect(page.get_by_text("The server cannot be reached")).to_be_hidden()
    assert await drafts.nth(1).locator("img").evaluate("(image) => image.decode().then(() => image.naturalWidth)") > 0
    await drafts.nth(1).click()

    assert await page.get_by_label("final-video", exact=True).evaluate(PLAY) == [640, 360]
    async with page.expect_download() as saving:
        await page.get_by_role("link", name="Download Final video").click()
    download = await saving.value
    assert download.suggested_filename.endswith(".mp4")
    with av.open(str(await download.path())) as video:
        assert (video.streams.video[0].codec_context.name, len(video.streams.audio)) == ("h264", 1)
    paid = await ledger_of(page, server)
    assert paid[: len(paid_before)] == paid_before
    assert len(set(paid)) == len(paid)

    await page.set_viewport_size({"width": 360, "height": 740})
    assert await page.evaluate("document.documentElement.scrollWidth") == 360

    await button(page, "Redo voice").click()
    await expect(page.get_by_role("dialog")).to_contain_text("This would cost about $0.02")
    await button(page.get_by_role("dialog"), "Redo").click()
    await expect(page.get_by_text("Continues an earlier job")).to_be_visible()
    await expect(page.get_by_role("heading", name="Result")).to_be_visible()
    assert {step.partition("/")[0] for step in (await ledger_of(page, server))[len(paid) :]} == {"voice"}
    await expect(page.get_by_text("This take $0.02 · All takes $0.68")).to_be_visible()
    await expect(page.locator(".takes li")).to_have_text(
        [re.compile(r"First take.*\$0\.66"), re.compile(r"Redid Voice.*\$0\.02")]
    )


async def test_each_kind_of_field_and_question_and_markup_stays_text(page):
    await page.get_by_label("Pattern").select_option("meta_survey")
    await page.get_by_label("Words").fill(MARKUP)
    await page.get_by_text("More options").click()
    await page.get_by_label("Tone").select_option("loud")
    await page.get_by_label("Count").fill("0")
    await page.get_by_label("Polite").select_option("No")
    await page.get_by_label("Tags").fill("a\n\nb")
    await page.get_by_label("Extra").fill("{")
    await button(page, "Start").click()
    await expect(page.get_by_role("alert")).to_contain_text("Extra is not JSON")
    await page.get_by_label("Extra").fill('{"k": 1}')
    await button(page, "Start").click()

    await expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    await button(page, "Yes").click()
    await button(page, "other").dispatch_event("click", {"detail": 2})  # the end of a double click on Yes
    await button(page, MARKUP).click()
    await expect(page.get_by_role("textbox", name=MARKUP)).to_have_value(MARKUP)
    await button(page, "Send").click()
    await page.get_by_label("Answer", exact=True).fill('"five"')
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_contain_text("ASK_ANSWER_INVALID")
    await page.get_by_label("Answer", exact=True).fill("5")
    await button(page, "Send").click()

    await expect(page.get_by_text(f"answered {[True, MARKUP, {'text': MARKUP, 'n': 2}, 5]}")).to_be_visible()
    await expect(page.get_by_role("navigation")).to_contain_text(MARKUP)
    await expect(page.locator("#injected, b")).to_have_count(0)
    sent = json.loads(await page.locator("details pre").first.text_content())
    assert sent == {"words": MARKUP, "tone": "loud", "count": 0, "polite": False, "tags": ["a", "b"], "extra": {"k": 1}}


async def test_by_keyboard_a_price_a_spent_budget_and_a_resume(page):
    await page.get_by_label("Pattern").select_option("text-to-image")
    await page.get_by_label("Pattern").focus()
    await page.keyboard.press("Tab")
    await page.keyboard.type("a fox")
    for key in ("Tab", "Enter"):
        await page.keyboard.press(key)
    await page.get_by_label("Budget in USD").fill("0.01")
    await page.keyboard.press("Enter")
    await expect(page.locator(".quote")).to_contain_text("$0.04")
    await expect(page.locator(".quote")).to_contain_text("The budget of $0.01 is too low")
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("alert")).to_contain_text("BUDGET_EXCEEDED")
    stopped = page.url
    for key in ("Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("dialog")).to_contain_text(
        "It was $0.01. With the $0.00 spent so far, it needs $0.04"
    )
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", name="Result")).to_be_visible()
    await expect(page.locator(".step")).to_contain_text(re.compile(r"\$0\.04.*fake:text-to-image · why: \w"))

    finished = page.url
    await page.goto(stopped)
    await expect(page.get_by_role("alert")).to_contain_text("BUDGET_EXCEEDED")
    await expect(button(page, "Resume")).to_have_count(0)
    await page.get_by_role("link", name="Latest take").click()
    await expect(page).to_have_url(finished)


async def test_cancelling_withdraws_the_question(page):
    await page.get_by_label("Pattern").select_option("meta_survey")
    await page.get_by_label("Words").fill("Go on?")
    await button(page, "Start").click()
    await expect(button(page, "Yes")).to_be_visible()
    await button(page, "Cancel").click()
    await button(page, "Cancel job").click()
    await expect(page.get_by_role("main").get_by_text("Cancelled")).to_be_visible()
    await expect(button(page, "Yes")).to_be_hidden()


async def test_an_agents_tool_calls_and_streamed_words(page):
    await page.get_by_label("Pattern").select_option("agent_painter")
    await page.get_by_label("Description").fill("Fox")
    await page.get_by_label("Prompt").fill("Draw a fox.")
    await button(page, "Start").click()
    await expect(page.locator(".messages summary")).to_have_text("dispatch_pattern Done")
    await expect(page.locator(".messages")).to_contain_text("I will draw a fox.")
    await expect(page.locator(".step img")).to_be_visible()
    await expect(page.locator(".step .stream")).to_contain_text("Thinking. Thinking.")


async def test_an_uploaded_page_or_drawing_never_runs(page, server):
    script = "<script>localStorage.ran = 'yes'</script>"
    for content in (f"<!doctype html>{script}", f'<svg xmlns="http://www.w3.org/2000/svg">{script}</svg>'):
        response = await page.request.post(f"{server.url}assets", data=content, headers={"content-type": "text/html"})
        async with page.expect_download():
            await page.evaluate("(url) => { location.href = url }", f"assets/{(await response.json())['assetId']}")
    assert await page.evaluate("localStorage.ran") is None
