#!/usr/bin/env python3
"""Checks the direction of imports between crates, and that no crate has a cycle of files."""

import graphlib
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

PLUMBING = {"shell", "storage"}
FEDERATION = {"secagg", "privacy", "federation"}
TRANSPORT = FEDERATION | PLUMBING | {"credentials", "proto"}
MODEL = PLUMBING | {"keystrokes", "config", "biometrics", "kernels", "model"}
LIBRARIES = (
    TRANSPORT
    | MODEL
    | {"datasets", "training", "access", "report", "cli", "application"}
    | {"database", "capture"}
)

# The workspace crates that each may import, without the prefix `fed-`.
ALLOWED_IMPORTS: dict[str, set[str]] = {
    "shell": set(),
    "storage": {"shell"},
    "report": set(),
    "secagg": PLUMBING,
    "privacy": set(),
    "federation": FEDERATION,
    "credentials": PLUMBING,
    "proto": TRANSPORT,
    "keystrokes": set(),
    "capture": PLUMBING | {"keystrokes"},
    "database": PLUMBING,
    "kernels": set(),
    "config": PLUMBING | {"keystrokes"},
    "biometrics": {"keystrokes"},
    "datasets": PLUMBING | {"keystrokes", "config"},
    "model": MODEL,
    "training": MODEL,
    "access": MODEL | {"training"},
    "application": FEDERATION | MODEL,
    "cli": MODEL | {"datasets"},
    "server": LIBRARIES - {"access", "capture", "datasets", "keystrokes"},
    "client": LIBRARIES,
    "sim": LIBRARIES | {"server", "client"},
    "python": LIBRARIES | {"server", "sim"},
}
# The only crates that may import each of these libraries.
RESTRICTED_IMPORTS = {
    "clap": {"cli", "server", "client", "sim", "python"},
    "tokio": {"cli", "database", "server", "client", "sim", "python"},
    "prost": {"proto", "server", "client"},
    "candle-core": {"kernels", "model", "training", "sim"},
}

Module = tuple[str, ...]


def check_imports(name: str, dependencies: set[str]) -> Iterator[str]:
    """Yields an error for each dependency that crate `name` may not have."""
    for dependency in sorted(dependencies):
        if dependency.startswith("fed-"):
            is_allowed = dependency.removeprefix("fed-") in ALLOWED_IMPORTS[name]
        else:
            is_allowed = name in RESTRICTED_IMPORTS.get(dependency, {name})
        if not is_allowed:
            yield f"fed-{name} may not import {dependency}"


def expand_use_tree(tree: str) -> Iterator[Module]:
    """Yields each path of a `use` declaration such as `a::{b, c::d}`."""
    prefixes: list[Module] = [()]
    path: Module = ()
    for token in re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in ",}":
            if path:
                yield prefixes[-1] + path
            if token == "}":
                prefixes.pop()
        else:
            path += (token,)
            continue
        path = ()


def read_modules(source_directory: Path) -> dict[Module, str]:
    """Returns each file's code, without comments, strings and tests."""
    modules = {}
    for file in source_directory.rglob("*.rs"):
        parts = file.relative_to(source_directory).with_suffix("").parts
        if "tests" in parts:
            continue
        is_root = parts == ("main",) and not (source_directory / "lib.rs").exists()
        module = parts[:-1] if is_root or parts[-1] in ("mod", "lib") else parts
        code = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", file.read_text())[0]
        modules[module] = re.sub(r"""//.*|'\\?"'|"(?:\\[\s\S]|[^"\\])*\"""", "", code)
    return modules


def build_file_graph(modules: dict[Module, str]) -> dict[Module, set[Module]]:
    """Maps each file to the files that define what it names, through any re-exports."""
    use_pattern = re.compile(r"(?m)^\s*(pub(?:\(\w+\))? )?use ([^;]+);")
    imports = {
        module: {
            path[-1]: path
            for _, tree in use_pattern.findall(code)
            for path in expand_use_tree(tree)
        }
        for module, code in modules.items()
    }

    def resolve_path(module: Module, path: Module) -> Module | None:
        for index, name in enumerate(path):
            if name == "crate":
                module = ()
            elif name == "super":
                module = module[:-1]
            elif (*module, name) in modules:
                module = (*module, name)
            elif index == 0 and name != "self":
                return None
            elif name != "self" and name in imports[module]:
                return resolve_path(module, imports[module][name])
        return module

    graph = {}
    for module, code in modules.items():
        private_trees = [
            tree for public, tree in use_pattern.findall(code) if not public
        ]
        paths = [path for tree in private_trees for path in expand_use_tree(tree)]
        body = use_pattern.sub("", code)
        paths += [
            tuple(path.split("::")) for path in re.findall(r"\w+(?:::\w+)+", body)
        ]
        targets = {resolve_path(module, path) for path in paths}
        graph[module] = {target for target in targets if target is not None} - {module}
    return graph


def check_cycles(source_directory: Path) -> Iterator[str]:
    """Yields an error for each cycle of files, until the files left have none."""
    graph = build_file_graph(read_modules(source_directory))
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            graph[cycle[0]].discard(cycle[1])
            names = ("::".join(module) or "crate" for module in cycle)
            yield f"{source_directory} has a cycle of files: {' -> '.join(names)}"


def main() -> None:
    """Prints every violation, and fails if there is one."""
    errors: list[str] = []
    for manifest_path in sorted(
        [*Path().glob("*/Cargo.toml"), *Path().glob("crates/*/Cargo.toml")]
    ):
        manifest = tomllib.loads(manifest_path.read_text())
        name = manifest["package"]["name"].removeprefix("fed-")
        if name not in ("tests", "benches"):
            errors += check_imports(name, set(manifest.get("dependencies", {})))
            errors += check_cycles(manifest_path.parent / "src")
    sys.exit("\n".join(errors) or None)


if __name__ == "__main__":
    main()
