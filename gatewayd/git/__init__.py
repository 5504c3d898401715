"""Work on repositories and worktrees. The daemon runs each order as a process of its own (see `__main__.py`).

It uses the standard library alone, so that it starts fast.
"""

MERGE_PLAN = "merge.json"  # in a worktree's own directory, for as long as a merge would have to be undone
