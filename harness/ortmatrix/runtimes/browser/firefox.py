"""Finds and launches Firefox. On Linux its software WebGPU adapter is lavapipe, which has float16."""

import json
import os
import sys
from pathlib import Path

from ortmatrix.runtimes.browser.browser import (
    AppLaunch,
    Browser,
    BrowserNeeds,
    Launch,
    applications,
    playwright_builds,
    private_home,
    release_in,
)
from ortmatrix.runtimes.install.toolchains import Need, Toolchain

_DOWNLOADED = ("firefox/firefox", "firefox/*.app/Contents/MacOS/firefox", "firefox/firefox.exe")
_PREFERENCES = {
    # The supervisor owns the deadline, and must see a crash as one.
    "dom.max_script_run_time": 0,
    "dom.ipc.reportProcessHangs": False,
    "browser.sessionstore.resume_from_crash": False,
    "browser.tabs.unloadOnLowMemory": False,
    "dom.ipc.processPriorityManager.enabled": False,
    "widget.windows.window_occlusion_tracking.enabled": False,
    # With DNS off, the page can reach nothing but our own server.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.manage-offline-status": False,
    "dom.security.https_first": False,
    "dom.push.connection.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.unified": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "browser.region.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    # A new profile would spend seconds preparing these at each start.
    "browser.shell.checkDefaultBrowser": False,
    "browser.startup.homepage_override.mstone": "ignore",
    "browser.aboutwelcome.enabled": False,
    "browser.preonboarding.enabled": False,
    "termsofuse.bypassNotification": True,
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
    "browser.startup.homepage.abouthome_cache.enabled": False,
    "browser.pagethumbnails.capturing_disabled": True,
    "browser.translations.enable": False,
    "browser.ml.enable": False,
    "browser.cache.disk.enable": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "extensions.enabledScopes": 1,
    "places.history.enabled": False,
    "toolkit.storage.synchronous": 0,
    "layout.frame_rate": 1,
    "webgl.force-enabled": True,
    "webgl.sanitize-unmasked-renderer": False,  # or Firefox reports a similar renderer's name
    "dom.webgpu.enabled": True,
    "gfx.webgpu.ignore-blocklist": True,
}


def _app_preferences(app: AppLaunch) -> dict[str, int | str]:
    return {
        "network.proxy.type": 1,
        "network.proxy.http": "127.0.0.1",
        "network.proxy.http_port": app.proxy_port,
        "network.proxy.ssl": "127.0.0.1",
        "network.proxy.ssl_port": app.proxy_port,
        "network.proxy.allow_hijacking_localhost": True,
        "network.proxy.testing_localhost_is_secure_when_hijacked": True,
        "network.dns.disabled": False,
        "network.dns.disablePrefetch": True,
        "services.settings.server": "data:,",
        "devtools.console.stdout.content": True,
        "layout.frame_rate": -1,
        "media.navigator.streams.fake": not app.headed,
        "media.navigator.permission.disabled": not app.headed,
    }


class Firefox(Browser):
    name = "firefox"
    title = "Firefox"
    variable = "ORTMATRIX_FIREFOX"
    package = Toolchain((Need("firefox-esr", "firefox-esr"),), "Elsewhere, install Firefox.")
    has_float16_in_software = True

    def candidates(self) -> list[str]:
        installed = applications(["Firefox.app/Contents/MacOS/firefox"], ["Mozilla Firefox/firefox.exe"])
        return [*playwright_builds(self.name, *_DOWNLOADED), "firefox", "firefox-esr", *installed]

    def refusal(self, needs: BrowserNeeds) -> str:
        if needs.provider != "wasm" and needs.adapter != "hardware" and sys.platform != "linux":
            return "Firefox has a software adapter only on Linux. Add adapter=hardware."
        return ""

    def needs_display(self, program: Path, needs: BrowserNeeds) -> bool:
        return needs.provider == "webgl" and sys.platform == "linux"  # headless, it has no WebGL

    def launch(self, program: Path, needs: BrowserNeeds, profile: Path, display: dict[str, str]) -> Launch:
        preferences = _PREFERENCES | (_app_preferences(needs.app) if needs.app else {})
        lines = (
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()
        )
        (profile / "user.js").write_text("".join(lines), encoding="utf-8")
        variables = {"MOZ_CRASHREPORTER_DISABLE": "1", **display, **needs.driver}
        details = {"browser": f"Firefox {self._release(program)}".strip()}
        if sys.platform == "linux":
            variables |= private_home(profile)
        is_seen = display or (needs.app and needs.app.headed)
        flags = [*["--headless"] * (not is_seen), *["--wait-for-browser"] * (os.name == "nt")]
        if needs.app:
            flags.append(
                "--remote-debugging-port=0"
            )  # the only way to make it accept the proxy's certificate
            variables["MOZ_REMOTE_SETTINGS_DEVTOOLS"] = "1"  # or `services.settings.server` is ignored
        return Launch([program, *flags, "--no-remote", "--profile", profile], variables, details)

    def _release(self, program: Path) -> str:
        if os.name != "nt":
            return release_in(self.identity(program))
        import configparser

        about = configparser.ConfigParser(interpolation=None)
        about.read(program.with_name("application.ini"), encoding="utf-8")
        return about.get("App", "Version", fallback="")
