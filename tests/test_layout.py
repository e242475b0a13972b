"""Imports run one way, and every package is shipped."""

import ast
import configparser

from support import ROOT

LAYERS = [
    {"errors", "progress", "streams"},
    {"section", "files"},
    {"config"},
    {"options"},
    {"hosts", "flags", "images", "marks", "modes"},
    {"canvas", "flat_field", "sharding", "sheets", "compilation"},
    {"kernels", "data"},
    {"model"},
    {"weights"},
    {"inference"},
    {"evaluation"},
    {"training"},
    {"train", "convert", "predict", "evaluate", "benchmark", "plan", "render", "app", "__init__"},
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


def test_every_package_is_shipped():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    inner = {path.parent.relative_to(ROOT) for path in (ROOT / "context_jax").rglob("*.py")}
    expected = {".".join(path.parts) for path in inner}
    expected |= {"context_jax.configs", "context_jax.data_prep"}
    assert set(setup["options"]["packages"].split()) == expected
