"""Neovim with codecompanion.nvim in a terminal of tmux's, used by its keys."""

import asyncio
import os
import shutil
from pathlib import Path

from tests.interop.agents import TOOLS
from tests.interop.editor import PATIENCE
from tests.support.waiting import until

PLUGINS_VARIABLE = "GATEWAYD_NVIM_PLUGINS"
PLUGINS = ("codecompanion.nvim", "plenary.nvim")
NVIM = TOOLS / "nvim/bin/nvim"
_LOOK_AGAIN_SECONDS = 0.1  # each look starts a process


def what_is_missing():
    if not (folder := os.environ.get(PLUGINS_VARIABLE)):
        return f"{PLUGINS_VARIABLE} does not name a folder with {' and '.join(PLUGINS)}"
    if not all(Path(folder, name).is_dir() for name in PLUGINS):
        return f"{folder} lacks {' or '.join(PLUGINS)}"
    if not NVIM.exists():
        return f"there is no {NVIM}"
    return None if shutil.which("tmux") else "tmux is not installed"


class Neovim:
    """One run of the editor, with `settings` and the plugins as its whole configuration."""

    def __init__(self, daemon, name, settings):
        self.daemon = daemon
        self._terminal, self._server, self._init = (daemon.root / f"{name}.{end}" for end in ("tmux", "sock", "lua"))
        self._init.write_text(settings)

    async def open_chat(self):
        paths = ",".join(str(Path(os.environ[PLUGINS_VARIABLE], name)) for name in PLUGINS)
        options = f"set rtp^={paths} cmdheight=15"  # with less room, a plugin's warning waits for Enter
        command = [NVIM, "-n", "-i", "NONE", "--listen", self._server, "--cmd", options, "-u", self._init]
        await self._tmux("-f", "/dev/null", "new-session", "-d", "-x", "400", "-y", "100", *command)
        await self.until_on_screen("[No Name]")
        await self.type(":autocmd User CodeCompanionACPSessionPost let g:has_session = 1", "Enter")
        await self.type(":CodeCompanionChat", "Enter")
        await self.until_ready()
        await self._until(lambda: self._evaluate("exists('g:has_session')"), lambda exists: exists == "1")

    async def type(self, text, *keys):
        await self._tmux("send-keys", "-l", "--", text)
        await self.press(*keys)

    async def press(self, *keys):
        await self._tmux("send-keys", *keys)

    async def send(self, prompt):
        await self.until_ready()
        await self.type(f"GA{prompt}", "C-s")
        await self.until_in_chat(prompt)

    async def complete(self, text, match):
        """With Neovim's omni completion, which must have one match."""
        await self.until_ready()
        await self.type(f"GA{text}", "C-x", "C-o")
        await self.until_on_screen(match)
        await self.press("C-y")

    async def resume(self):
        """The first thread of the list."""
        await self.complete("/resum", "/resume")
        await self.until_on_screen("Type number and <Enter>")
        await self.type("1", "Enter")
        await self.until_on_screen("Resumed session")
        await self.press("C-\\", "C-n")
        return await self.until_ready()

    async def quit(self):
        await self.press("C-\\", "C-n")
        await self.type(":qa!", "Enter")
        await until(lambda: not self._server.exists())

    async def close(self):
        if self._server.exists():
            await self._tmux("kill-server")

    async def screen(self):
        return await self._tmux("capture-pane", "-p")

    async def chat(self):
        return await self._evaluate("join(getline(1, '$'), \"\\n\")")

    async def until_on_screen(self, text):
        await self._until(self.screen, lambda screen: text in screen)

    async def until_in_chat(self, text):
        return await self._until(self.chat, lambda chat: text in chat)

    async def until_ready(self, after=""):
        """The chat, once it has that text and it is the user's turn to write."""
        return await self._until(self.chat, lambda chat: after in chat and chat.rstrip().endswith("## Me"))

    async def _until(self, look, holds=bool):
        try:
            async with asyncio.timeout(PATIENCE):
                while not holds(seen := await look()):
                    await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        except TimeoutError:
            lines = (" ".join(line.split()) for line in (await self.screen()).splitlines())
            raise AssertionError("\n".join(["Neovim stays at:", *dict.fromkeys(lines)])) from None
        return seen

    async def _evaluate(self, expression):
        return await self._run(NVIM, "--clean", "--headless", "--server", self._server, "--remote-expr", expression)

    async def _tmux(self, *arguments):
        return await self._run("tmux", "-S", self._terminal, *arguments)

    async def _run(self, *argv):
        process = await asyncio.create_subprocess_exec(
            *argv,
            env=self.daemon.env,
            cwd=self.daemon.cwd,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        return (await process.communicate())[0].decode()
