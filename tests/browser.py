"""Running a script on a page in headless Chromium."""

import html
import json
import os
import re
import subprocess

_FLAGS = "--headless --no-first-run --disable-background-networking --disable-component-update --disable-sync"
_FLAGS += " --disable-quic --virtual-time-budget=20000 --window-size=1200,800 --dump-dom"


def run_on(page, script, folder, webgl=False):
    """`script` is the body of an async function. Returns what it returns."""
    probe = f"""<script>(async () => {{ {script} }})().catch(String)
        .then(result => document.title = JSON.stringify(result));</script>"""
    (folder / "probe.html").write_text(page + probe, encoding="utf-8")
    flags = _FLAGS + (" --use-angle=swiftshader --enable-unsafe-swiftshader" if webgl else " --disable-3d-apis")
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = ["chromium", *flags.split(), f"--user-data-dir={folder / 'profile'}", (folder / "probe.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", shown)[1]))
