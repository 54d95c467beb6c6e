"""Drives real VS Code against a real host. `test_vscode` runs it with only loopback in reach."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import openai
import psutil
from playwright.sync_api import expect, sync_playwright

from outlast.testing import Call, Error, HostProcess, Reasoning, ScriptedProvider, Stall, wait_until

PORT = 8080  # the network namespace is this process's own
SETTINGS = {
    "chat.agentHost.enabled": True,
    "chat.agentHost.allowSignedOutWhenUsable": True,
    "chat.disableAIFeatures": False,
    "telemetry.telemetryLevel": "off",
    "workbench.startupEditor": "none",
}
SCRIPT = [
    [Reasoning("The order is eligible."), "I will refund order 17.", Call("refund", {"order": 17})],
    Error(401, "The provider turned the key down."),
    "Order 17 is refunded.",
    Call("close_account", {"user": "ada"}),
    ["Your account is", Stall()],
    "The account has been closed.",
]


def main(install, folder):
    assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
    effects, database = folder / "effects", folder / "turns.db"
    create = [sys.executable, "-m", "outlast", "keys", "create", "--database", database]
    key = subprocess.run(create, capture_output=True, text=True, check=True).stdout.strip()
    with contextlib.ExitStack() as exits:
        provider = exits.enter_context(ScriptedProvider(SCRIPT))
        env = {**provider.env, "EFFECTS": str(effects)}
        shop = Path(__file__).with_name("shop.py")
        host = exits.enter_context(HostProcess(shop, database=database, env=env))
        exits.enter_context(code_server(install, folder, host.port, key))
        page = exits.enter_context(window(folder))
        sdk = openai.OpenAI(base_url=host.url, api_key=key)

        wait_until(lambda: choose_agent(page), "the agent to be offered", timeout_s=180)
        send(page, "Refund order 17")
        chat = page.locator(".interactive-session").first
        expect(chat).to_contain_text("The provider turned the key down.")
        (failed,) = sdk.get("/responses", cast_to=object)["data"]
        assert failed["status"] == "failed"
        page.screenshot(path=folder / "failed.png")

        chat.get_by_role("button", name="Try Again").click()
        expect(chat).to_contain_text("Order 17 is refunded.")
        done = wait_until(lambda: completed(sdk, failed["id"]), "the same turn to complete")
        assert done.outlast["attempt"] == 2
        assert len(sdk.get("/responses", cast_to=object)["data"]) == 1
        assert effects.read_text() == "refund 17\n"
        page.screenshot(path=folder / "finished.png")

        send(page, "Close my account")
        allow = chat.get_by_role("button", name="Allow").first
        expect(allow).to_be_visible()
        expect(chat).to_contain_text('"ada"')
        page.screenshot(path=folder / "asking.png")
        allow.click()
        wait_until(lambda: len(provider.requests) == 5, "the approved call to have run")
        expect(chat).to_contain_text("Your account")
        host.kill()
        host.start()
        expect(chat).to_contain_text("The account has been closed.")
        expect(chat).to_contain_text("no longer part of its answer")
        assert key not in host.log and "Traceback" not in host.log


def choose_agent(page):
    """The menu does not change while it is open, and may open before the host has answered."""
    page.get_by_role("button", name="Local").first.click()
    menu = page.locator(".action-widget").first
    expect(menu).to_contain_text("Local")
    if offered := menu.get_by_text("shop").count():
        menu.get_by_text("shop").first.click()
    else:
        page.keyboard.press("Escape")
    return offered


def send(page, text):
    page.locator(".interactive-input-editor").first.click()
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def completed(sdk, turn_id):
    response = sdk.responses.retrieve(turn_id)
    return response if response.status == "completed" else None


@contextlib.contextmanager
def code_server(install, folder, port, key):
    (folder / "data/User").mkdir(parents=True)
    (folder / "data/User/settings.json").write_text(json.dumps(SETTINGS))
    bridge = {"host": "127.0.0.1", "port": port, "connection-token": key}
    command = [
        *(install / "node/bin/node", install / "package/out/node/entry.js"),
        *("--auth", "none", "--bind-addr", f"127.0.0.1:{PORT}", "--user-data-dir", folder / "data"),
        *("--disable-telemetry", "--disable-update-check", "--disable-workspace-trust"),
        *(f"--vscode-option=agent-host-bridge-{name}={value}" for name, value in bridge.items()),
    ]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "EXTENSIONS_GALLERY": "{}"}
    with (folder / "code-server.log").open("w") as log:
        server = psutil.Popen(command, env=env, stdout=log, stderr=log)
    try:
        wait_until(listening, "code-server to listen")
        yield
    finally:
        for process in [*server.children(recursive=True), server]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


@contextlib.contextmanager
def window(folder):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        page.on("console", lambda said: "AgentHost" in said.text and print(said.text[:500]))
        try:
            page.goto(f"http://127.0.0.1:{PORT}/")
            yield page
        finally:
            page.screenshot(path=folder / "last.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
