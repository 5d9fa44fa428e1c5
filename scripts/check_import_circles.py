"""Fails if the folders of a crate use each other in a circle."""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

CRATES = Path(__file__).resolve().parents[1] / "crates"


def code_of(path: Path) -> str:
    """A file without its comments and its tests."""
    return re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests {")[0])


def folder_graph(source: Path) -> dict[str, set[str]]:
    """The other folders that each folder uses."""
    folders = [path.name for path in source.iterdir() if path.is_dir() and path.name != "tests"]
    code = {}
    for folder in folders:
        files = [*source.glob(f"{folder}.rs"), *(source / folder).rglob("*.rs")]
        code[folder] = "".join(code_of(file) for file in files if "tests" not in (file.stem, file.parent.name))

    # A folder is reached by its own name, or by a name that the crate's root exports from it.
    homes = {folder: folder for folder in folders}
    root = "".join(map(code_of, source.glob("lib.rs")))
    for folder, names in re.findall(r"\buse (?:crate::|self::)?(\w+)::([^;]+);", root):
        if folder in folders:
            homes |= dict.fromkeys(re.findall(r"\w+(?!\w|::)", names), folder)
    # In `vhost`, it is also reached through the method that gives its view.
    views = {view: folder for folder in folders for view in re.findall(r"view! \{\s*\w+, (\w+)", code[folder])}

    graph = {}
    for folder in folders:
        paths = re.findall(r"\bcrate::(\{[^;]*\}|\w+)", code[folder])
        names = {name for path in paths for name in re.findall(r"(?<![\w:])\w+", path)}
        called = set(re.findall(r"\.(\w+)\(\)\s*\.", code[folder]))
        used = {homes[name] for name in names & homes.keys()} | {views[name] for name in called & views.keys()}
        graph[folder] = used - {folder}
    return graph


def main() -> int:
    status = 0
    for source in sorted(CRATES.glob("*/src")):
        try:
            TopologicalSorter(folder_graph(source)).prepare()
        except CycleError as error:
            print(f"{source.parent.name}: these folders use each other in a circle: {' <- '.join(error.args[1])}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
