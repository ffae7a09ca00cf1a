"""A real browser that can resolve no host name, and so reaches only the tests' servers."""

import os
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from controlplane.sandbox.binaries import fetch_programs

_CHROMIUMS = ("chromium", "chromium-browser", "google-chrome")
_CHROMIUM_FLAGS = ("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic")
# conda-forge's Firefox does not declare the libraries that it links.
_FIREFOX = ("firefox==157.0", "gtk3", "alsa-lib", "dbus", "xorg-libx11")
_FIREFOX_PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0, "network.trr.mode": 5}


@asynccontextmanager
async def launched():
    """The Chromium that TEST_BROWSER names or that is on PATH. Without one, or with TEST_BROWSER=firefox, Firefox."""
    wanted = os.environ.get("TEST_BROWSER") or next(filter(shutil.which, _CHROMIUMS), "firefox")
    async with async_playwright() as playwright:
        if wanted == "firefox":
            [program] = await fetch_programs(_FIREFOX, ["firefox"])
            browser = await playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=program,
                firefox_user_prefs=_FIREFOX_PREFERENCES,
                env={**os.environ, "LD_LIBRARY_PATH": str(program.parents[1] / "lib")},
            )
        else:
            program = shutil.which(wanted)
            assert program, f"TEST_BROWSER: there is no program {wanted}"
            browser = await playwright.chromium.launch(executable_path=program, args=_CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            await browser.close()
