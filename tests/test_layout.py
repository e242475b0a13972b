"""Imports run one way, and every package is shipped."""

import ast
import collections
import configparser

from support import ROOT

COMMANDS = {"train", "convert", "predict", "evaluate", "plan", "render"}
LAYERS = [
    {"utils"},
    {"config"},
    {"imaging", "parallel"},
    {"kernels", "data"},
    {"model"},
    {"weights"},
    {"inference"},
    {"evaluation"},
    {"training"},
    {"planning"},
    {*COMMANDS, "benchmark", "app", "__init__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("context_jax"):
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def test_each_part_imports_only_from_those_below_it():
    package = ROOT / "context_jax"
    for path in package.rglob("*.py"):
        part = path.relative_to(package).parts[0].removesuffix(".py")
        for other in set(imported_parts(path)) - {part}:
            assert LEVEL[other] < LEVEL[part], f"{path} imports {other}"
            assert (part, other) != ("model", "data"), path


def test_only_commands_are_at_the_top_and_each_name_is_used_once():
    package = ROOT / "context_jax"
    assert {path.stem for path in package.glob("*.py")} == {*COMMANDS, "__init__"}
    names = collections.Counter(path.stem for path in package.rglob("[a-z]*.py"))
    assert not [name for name, count in names.items() if count > 1]


def test_every_package_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    inner = {path.parent.relative_to(ROOT) for path in (ROOT / "context_jax").rglob("*.py")}
    expected = {".".join(path.parts) for path in inner}
    expected |= {"context_jax.configs", "context_jax.data_prep"}
    assert set(setup["options"]["packages"].split()) == expected
