"""The scan's page in a real browser."""

import re
import shlex
import shutil

import numpy as np
import pytest
from browser import chromium, is_hepatic, is_portal, needs_browser, opened, pixels, settle, touch

import hepatree

pytestmark = needs_browser


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, box_result):
    with opened(browser, box_result / "report.html", has_touch=True) as shown:
        yield shown


def position(page):
    return np.array(re.search(r"R,A,S (\S+)", page.inner_text("#readout"))[1].split(","), dtype=float)


def assert_same_as_the_command(page, folder):
    words = shlex.split(page.inner_text("#command"))
    assert words[:4] == ["hepatree", "plan", ".", "--remove"]
    plan = hepatree.plan(folder, remove=words[4]).as_json()
    shown = {
        name: page.inner_text(f"#{name}")
        for name in ("remnant-ml", "removed-ml", "territories", "ischaemic", "congested")
    }
    keys = ("remnant_ml", "removed_ml", "territory_remnant_ml", "ischaemic_ml", "congested_ml")
    assert [float(text.split()[0]) for text in shown.values()] == pytest.approx([plan[key] for key in keys], abs=0.55)
    assert page.inner_text("#remnant-share") == f"{plan['remnant_share']:.1%}"
    assert page.inner_text("#divided") == (
        ", ".join(map(plan["vein_titles"].get, plan["veins_divided"])) or "None of those found"
    )
    fates = [f"removed, {each['margin_mm']:.1f} mm" if each["removed"] else each["status"] for each in plan["tumours"]]
    assert page.locator("[data-fate]").all_inner_texts() == fates
    assert page.is_visible("#disagreement") == any("differ" in each for each in plan["warnings"])
    return words[4]


def click_in_3d(page, where):
    picture, box = where(pixels(page, "model")), page.locator("#model").bounding_box()
    inner = (
        picture & np.roll(picture, 1, 0) & np.roll(picture, -1, 0) & np.roll(picture, 1, 1) & np.roll(picture, -1, 1)
    )
    row, column = np.argwhere(inner.T)[len(np.argwhere(inner)) // 8][::-1] + 0.5
    page.mouse.click(box["x"] + column / picture.shape[1] * box["width"], box["y"] + row / len(picture) * box["height"])


def test_the_pages_figures_are_those_of_the_command(page, box_result):
    before = pixels(page, "axial")
    page.select_option("#operation", "right-hepatectomy")
    assert assert_same_as_the_command(page, box_result) == "right-hepatectomy"
    assert (pixels(page, "axial") != before).any()
    page.check("#remove-4b")
    page.check("[data-remove='tumour:2']")
    assert assert_same_as_the_command(page, box_result) == "4b,5,6,7,8+tumour:2"
    page.get_by_role("button", name="Clear").click()
    page.uncheck("#show-liver")
    page.uncheck("#show-segments")
    click_in_3d(page, is_portal)
    assert assert_same_as_the_command(page, box_result).startswith("branch:")
    # From the front, the left of the picture is the patient's right.
    assert "ortal vein" in page.inner_text("#readout")
    assert position(page)[0] > 20


def test_the_planes_are_linked_and_follow_clicks_keys_and_the_window(page):
    page.get_by_role("button", name="L1").click()
    assert position(page) == pytest.approx([20, 14, 24], abs=1.6)
    assert "Lesion 1 · Couinaud segment 8" in page.inner_text("#readout")
    assert int(re.search(r"(-?\d+) HU", page.inner_text("#readout"))[1]) == pytest.approx(50, abs=25)
    start, coronal = position(page), pixels(page, "coronal")
    page.focus("#axial")
    for key in ["ArrowUp"] * 5 + ["ArrowLeft", "PageUp", "PageUp"]:
        page.keyboard.press(key)
    assert position(page) - start == pytest.approx([1, 5, 3], abs=0.1)
    assert (pixels(page, "coronal") != coronal).any()
    page.click("#sagittal", position={"x": 120, "y": 220})
    assert position(page)[1] > 20 > 0 > position(page)[2]
    brightness = pixels(page, "axial").mean()
    page.fill("#window-level", "20")
    assert pixels(page, "axial").mean() > brightness + 10


def test_touch_zooms_turns_and_steps_through_the_slices(page):
    def covered():
        return (pixels(page, "model")[..., 3] > 0).mean()

    apart, before = [((0.45, 0.5), (0.3, 0.5)), ((0.55, 0.5), (0.7, 0.5))], covered()
    touch(page, "#model", *apart)
    assert covered() > 1.5 * before
    assert page.locator("#space > b").all_inner_texts() == list("RLSI")
    touch(page, "#model", ((0.4, 0.5), (0.6, 0.5)))
    assert page.locator("#space > b").all_inner_texts()[0] != "R"
    start, brightness = position(page), pixels(page, "axial").mean()
    touch(page, "#axial", *apart)
    assert pixels(page, "axial").mean() > brightness + 10
    touch(page, "#axial", ((0.5, 0.6), (0.5, 0.4)))
    assert (position(page) - start).round().tolist()[:2] == [0, 0]
    assert position(page)[2] > start[2] + 5


def test_the_keyboard_turns_and_zooms_and_no_two_letters_meet(page):
    page.focus("#model")
    before = (pixels(page, "model")[..., 3] > 0).mean()
    page.keyboard.press("-")
    assert (pixels(page, "model")[..., 3] > 0).mean() == pytest.approx(0.64 * before, rel=0.05)
    for _ in range(3):
        page.keyboard.press("ArrowLeft")
    settle(page)
    assert ["".join(sorted(each)) for each in page.locator("#space > b").all_inner_texts()] == ["AR", "LP", "S", "I"]


def test_back_shows_what_the_controls_say_and_a_lost_context_comes_back(page, box_result):
    assert min(is_portal(pixels(page, "model")).sum(), is_hepatic(pixels(page, "model")).sum()) > 50
    for name in ("portal", "liver", "segments"):
        page.uncheck(f"#show-{name}")
    page.goto((box_result / "preview.png").as_uri())
    page.go_back()
    assert is_portal(pixels(page, "model")).sum() == 0
    assert not page.is_checked("#show-portal")
    page.evaluate("""async () => {
        const canvas = byId("model"), loser = canvas.getContext("webgl2").getExtension("WEBGL_lose_context");
        const heard = kind => new Promise(done => canvas.addEventListener(kind, () => setTimeout(done)));
        loser.loseContext(); await heard("webglcontextlost");
        loser.restoreContext(); await heard("webglcontextrestored");
    }""")
    assert is_hepatic(pixels(page, "model")).sum() > 50


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (1900, "screen"), (703, "print"), (725, "print")])
def test_the_pictures_keep_their_proportions_on_any_screen_and_paper(page, width, media):
    """703 and 725 pixels are what the margins leave of A4 and of Letter."""
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for name in ("model", "axial", "coronal", "sagittal"):
        box, picture = page.locator(f"#{name}").bounding_box(), pixels(page, name)
        assert box["width"] / box["height"] == pytest.approx(picture.shape[1] / len(picture), rel=0.01)
    # The liver is twice as wide as it is high.
    liver = pixels(page, "coronal")[..., :3].min(axis=2) > 70
    assert np.median(liver.sum(axis=1)[liver.sum(axis=1) > 40]) / np.median(
        liver.sum(axis=0)[liver.sum(axis=0) > 20]
    ) == pytest.approx(2, rel=0.1)
    if media == "print":
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgba(0, 0, 0, 0)"
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4" if width < 710 else "Letter"))) <= 2


def test_without_webgl_the_page_shows_the_picture_and_still_plans(browser, box_result):
    plain = browser.browser_type.launch(executable_path=shutil.which("chromium"), args=["--disable-3d-apis"])
    with opened(plain, box_result / "report.html") as page:
        assert page.is_visible("#preview")
        page.check("#remove-8")
        assert page.inner_text("#removed-ml") == "128 ml"
