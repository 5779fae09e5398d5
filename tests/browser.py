"""The pages in headless Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")


@contextmanager
def chromium():
    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextmanager
def opened(browser, path, width=1280, height=800, **options):
    """A page that is ready. It may raise no error, and ask for nothing but files."""
    context, faults = browser.new_context(viewport={"width": width, "height": height}, **options), []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or faults.append(request))
    page.goto(path.as_uri())
    settle(page)
    yield page
    context.close()
    assert faults == []


def settle(page):
    page.evaluate("ready.then(() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done))))")


def pixels(page, name):
    """A canvas's red, green, blue and alpha, at a quarter of its resolution."""
    settle(page)
    script = """name => {
        const canvas = byId(name), copy = new OffscreenCanvas(canvas.width / 2, canvas.height / 2).getContext("2d");
        copy.imageSmoothingEnabled = false;
        copy.drawImage(canvas, 0, 0, canvas.width / 2, canvas.height / 2);
        const { data, width } = copy.getImageData(0, 0, canvas.width / 2, canvas.height / 2);
        return [width, Array.from(data, each => each.toString(16).padStart(2, "0")).join("")];
    }"""
    width, text = page.evaluate(script, name)
    return np.frombuffer(bytes.fromhex(text), np.uint8).reshape(-1, width, 4).astype(int)


def is_portal(picture):
    return (picture[..., 0] > picture[..., 1] + 45) & (picture[..., 2] > picture[..., 1] + 25)


def is_hepatic(picture):
    return (picture[..., 2] > picture[..., 0] + 45) & (picture[..., 1] > picture[..., 0] + 15)


def touch(page, selector, *paths):
    """Each finger goes from a start to an end, given as shares of the element's width and height."""
    page.locator(selector).scroll_into_view_if_needed()
    box, session = page.locator(selector).bounding_box(), page.context.new_cdp_session(page)
    for kind, share in [("touchStart", 0), *(("touchMove", n / 4) for n in range(1, 5)), ("touchEnd", None)]:
        places = [] if share is None else [np.add(start, share * np.subtract(end, start)) for start, end in paths]
        points = [
            {"id": n, "x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}
            for n, (x, y) in enumerate(places)
        ]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        settle(page)
