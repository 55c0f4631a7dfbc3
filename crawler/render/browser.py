"""A Chromium process without network access, controlled by the DevTools protocol over a pipe.

Chromium exits when the pipe closes, so it terminates even if the worker crashes.
"""

import asyncio
import logging
import os
import pwd
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple, Self

import msgspec

from webatlas.core.errors import UsageError

logger = logging.getLogger(__name__)

INSTALL_HINT = "install Chromium, as with `apt-get install chromium`, and use `--render auto`"

_EXECUTABLES = (
    "chromium-headless-shell",
    "chrome-headless-shell",
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_MAX_PROCESS_KB, _SCRIPT_HEAP_MB = 1_200_000, 384
_MAX_MESSAGE_BYTES = 256 * 1024 * 1024
_START_TIMEOUT_SECONDS = 60
_NOBODY_ID = 65534  # for a system without that account

# The protocol uses file descriptors 3 and 4. The shell deletes the profile after the browser exits.
_LAUNCH_SCRIPT = f"""
profile=$1; shift
ulimit -c 0; ulimit -d {_MAX_PROCESS_KB}
"$@" 3<&0 4>&1 </dev/null >/dev/null
rm -rf "$profile"
"""
# uvloop's subprocesses have no `user` parameter, and `preexec_fn` is unsafe with threads.
# It must import nothing after `setuid`, as `execvp` would: only root may be able to read Python.
_SWITCH_USER_PROGRAM = """
import os, sys
user_id, group_id, *command = sys.argv[1:]
os.setgroups([])
os.setgid(int(group_id))
os.setuid(int(user_id))
os.execv(command[0], command)
"""
_NO_NETWORK_FLAGS = (
    # Requests that are not intercepted, such as WebSockets, fail to resolve, even for IP addresses.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--force-webrtc-ip-handling-policy",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
_HEADLESS_FLAGS = (
    "--headless",
    "--no-first-run",
    "--no-startup-window",
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-extensions",
    "--disable-default-apps",
    "--disable-component-extensions-with-background-pages",
    "--disable-breakpad",
    "--disable-crash-reporter",
    "--disable-dev-shm-usage",
    "--disable-back-forward-cache",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-features=RenderDocument,ProactivelySwapBrowsingInstance,SpareRendererForSitePerProcess,"
    "Translate,MediaRouter,OptimizationHints,AutofillServerCommunication,HttpsUpgrades,"
    "HttpsFirstBalancedModeAutoEnable,LocalNetworkAccessChecks,WebUIOmniboxPopup",
    "--blink-settings=imagesEnabled=false",
    "--password-store=basic",
    "--use-mock-keychain",
    "--mute-audio",
    f"--js-flags=--max-old-space-size={_SCRIPT_HEAP_MB}",
)

type Listener = Callable[[str, dict[str, Any]], None]


class BrowserError(Exception):
    """The browser failed to start, or rejected a command."""


class BrowserClosedError(BrowserError):
    """The browser process has exited."""


def find_browser_executable(render: str | None) -> str | None:
    """Return the browser's path, or None. `render` is the value of `--render`, if given."""
    configured = os.environ.get("WEBATLAS_BROWSER")
    if configured == "none" or render == "never":
        return None
    executable = next(
        filter(None, map(shutil.which, [configured] if configured else _EXECUTABLES)), None
    )
    if not executable and configured:
        raise UsageError(f"WEBATLAS_BROWSER: the executable {configured!r} was not found")
    if not executable and render == "always":
        raise UsageError(f"--render always needs a browser: {INSTALL_HINT}")
    return executable


class _User(NamedTuple):
    user_id: int
    group_id: int


def _get_unprivileged_user() -> _User | None:
    """Return the IDs of `nobody`, or None if this process cannot use them."""
    try:
        entry = pwd.getpwnam("nobody")
        user = _User(entry.pw_uid, entry.pw_gid)
    except KeyError:
        user = _User(_NOBODY_ID, _NOBODY_ID)
    # A user namespace may map only root, and a container may lack the capabilities.
    with tempfile.TemporaryFile() as file:
        try:
            os.fchown(file.fileno(), *user)
        except OSError as error:
            logger.warning("The browser runs as root: cannot use user %d (%s)", user.user_id, error)
            return None
    return user


class Browser:
    """Sends DevTools commands to a Chromium process, and dispatches its events to `listeners`."""

    def __init__(self, process: asyncio.subprocess.Process, profile: str) -> None:
        self.listeners: dict[str, Listener] = {}  # by session
        self._process = process
        self._profile = profile
        self._command_ids = count(1)
        self._pending_calls: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._reader_task = asyncio.create_task(self._read_messages())

    @classmethod
    async def start(cls, executable: str) -> Self:
        """Start the browser, with its sandbox if that is available. Root starts it as `nobody`."""
        user = _get_unprivileged_user() if os.geteuid() == 0 else None
        if user or os.geteuid():  # Chromium does not support its sandbox as root.
            with suppress(BrowserError):
                return await cls._start_process(executable, user)
        browser = await cls._start_process(executable, user, "--no-sandbox")
        logger.warning("The browser's sandbox is unavailable on this system; using --no-sandbox")
        return browser

    @property
    def is_alive(self) -> bool:
        return not self._reader_task.done()

    def send_command(self, method: str, session: str = "", **params: Any) -> int:
        """Send a command without waiting for its response, and return its id."""
        message = {
            "id": (command_id := next(self._command_ids)),
            "method": method,
            "params": params,
        }
        assert self._process.stdin
        if self.is_alive and not self._process.stdin.is_closing():
            data = msgspec.json.encode(message | {"sessionId": session} if session else message)
            self._process.stdin.write(data + b"\0")
        return command_id

    async def call_method(self, method: str, session: str = "", **params: Any) -> dict[str, Any]:
        if not self.is_alive:
            raise BrowserClosedError("the browser has exited")
        command_id = self.send_command(method, session, **params)
        self._pending_calls[command_id] = asyncio.get_running_loop().create_future()
        try:
            return await self._pending_calls[command_id]
        finally:
            del self._pending_calls[command_id]

    async def close(self) -> None:
        self.send_command("Browser.close")
        await asyncio.wait([self._reader_task], timeout=3)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()
        await asyncio.to_thread(shutil.rmtree, self._profile, ignore_errors=True)

    @classmethod
    async def _start_process(cls, executable: str, user: _User | None, *flags: str) -> Self:
        # Chromium creates a socket here, and socket paths are limited to about 100 bytes.
        profile = tempfile.mkdtemp(prefix="webatlas-browser-", dir="/tmp")
        launcher = []
        if user:
            os.chown(profile, *user)
            launcher = [sys.executable, "-I", "-S", "-c", _SWITCH_USER_PROGRAM, *map(str, user)]
        executable = os.path.abspath(executable)
        command = [executable, "--remote-debugging-pipe", f"--user-data-dir={profile}", *flags]
        # Other environment variables may contain secrets.
        inherited_variables = ("PATH", "LANG", "TZ", "LD_LIBRARY_PATH", "FONTCONFIG_PATH")
        process = await asyncio.create_subprocess_exec(
            *(
                *launcher,
                "/bin/sh",
                "-c",
                _LAUNCH_SCRIPT,
                "webatlas-browser",
                profile,
                *command,
                *_NO_NETWORK_FLAGS,
                *_HEADLESS_FLAGS,
            ),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env={name: os.environ[name] for name in inherited_variables if name in os.environ}
            | {"HOME": profile, "TMPDIR": profile},
            limit=_MAX_MESSAGE_BYTES,
            start_new_session=True,
            cwd=profile,
        )
        browser = cls(process, profile)
        try:
            await asyncio.wait_for(
                browser.call_method("Browser.getVersion"), _START_TIMEOUT_SECONDS
            )
        except BrowserError, TimeoutError:
            await browser.close()
            hint = f" as user {user.user_id}, who must be able to execute it" if user else ""
            raise BrowserError(f"{executable} failed to start{hint}") from None
        return browser

    async def _read_messages(self) -> None:
        assert self._process.stdout
        with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError, OSError):
            while True:
                message = await self._process.stdout.readuntil(b"\0")
                with suppress(msgspec.DecodeError):  # An event may contain a lone surrogate.
                    self._dispatch_message(msgspec.json.decode(message[:-1]))
        for future in self._pending_calls.values():
            if not future.done():
                future.set_exception(BrowserClosedError("the browser has exited"))
        for listener in list(self.listeners.values()):
            listener("Inspector.targetCrashed", {})

    def _dispatch_message(self, message: dict[str, Any]) -> None:
        if "id" not in message:
            if listener := self.listeners.get(message.get("sessionId", "")):
                listener(message["method"], message.get("params", {}))
        elif (future := self._pending_calls.get(message["id"])) and not future.done():
            if error := message.get("error"):
                future.set_exception(BrowserError(error.get("message", "")))
            else:
                future.set_result(message["result"])
