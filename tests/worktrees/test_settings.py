"""`[worktrees]` in the config."""

import pytest

from gatewayd.config import load_config
from gatewayd.errors import GatewayError
from gatewayd.paths import Paths
from tests.support.client import refusal
from tests.worktrees.rig import changed, files_in


@pytest.mark.parametrize("command", ["a string", "a list"])
async def test_root_copy_and_setup_apply_and_what_they_leave_is_not_the_agents_work(shop, command):
    line = 'cat .env > built; echo "$GATEWAYD_PROJECT" > generated'
    setup = line if command == "a string" else ["sh", "-c", line]
    shop.write({".env": "PORT=1\n"})
    before = files_in(shop.path)
    await shop.start(worktrees={"root": "~/trees", **shop.with_setup(setup, copy=[".e*", "absent"])})

    path = await shop.task("fix", {"new": "one\n"})
    assert path == shop.daemon.root / "trees/project-fix"
    assert files_in(path) == before | {"built": "PORT=1\n", "generated": f"{shop.path}\n", "new": "one\n"}
    assert changed(await shop.do("merge", "fix")) == {"new": "added"}
    assert files_in(shop.path) == before | {"new": "one\n"}


async def test_the_settings_of_a_directory_around_the_project_do_not_apply(shop):
    tracked = files_in(shop.path)
    shop.write({".env": "PORT=1\n"})
    await shop.start(worktrees={"projects": {"~/": {"setup": "touch built", "copy": [".env"]}}})
    assert files_in(await shop.task("fix")) == tracked


@pytest.mark.parametrize("root", ["~/project/trees", "~/state/trees"])
async def test_a_root_in_the_project_or_the_state_directory_is_refused(shop, root):
    client = await shop.start(worktrees={"root": root})
    assert (await refusal(client.create(worktree=True))).reason == "bad_worktree_root"
    assert not (shop.daemon.root / root.removeprefix("~/")).exists()


@pytest.mark.parametrize(
    ("text", "key", "expectation"),
    [
        ("[worktrees]\nroot = 'trees'", "worktrees", "`root` to begin with / or ~/"),
        ("[worktrees]\nsetup = 'make'", "worktrees: Unknown key `setup`", "projects"),
        ("[worktrees.projects.shop]", "worktrees", "a project's path to begin with / or ~/, got 'shop'"),
        ("[worktrees.projects.'/shop']\ncopy = '.env'", "worktrees.projects./shop.copy", "`array`"),
        ("[worktrees.projects.'/shop']\ncopy = ['../.env']", "worktrees.projects./shop", "within the project"),
        ("[worktrees.projects.'/shop']\ncopy = ['/shop/.env']", "worktrees.projects./shop", "within the project"),
        ("[worktrees.projects.'/shop']\nsetup = 5", "worktrees.projects./shop.setup", "`int`"),
        ("[worktrees.projects.'/shop']\nset_up = 'make'", "worktrees.projects./shop: Unknown key", "setup"),
    ],
)
def test_a_mistake_is_named_with_its_key(tmp_path, text, key, expectation):
    (file := tmp_path / "config.toml").write_text(text)
    with pytest.raises(GatewayError) as raised:
        load_config(Paths(str(tmp_path / "state"), str(file)))
    assert key in raised.value.message and expectation in raised.value.message
