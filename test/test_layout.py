"""Imports and includes go one way, and every op is declared."""

import ast
import re

import pytest
import torch
from support import ROOT

from torch_sparse_ascend._core.declaration import DECLARATIONS

pytestmark = pytest.mark.only("cpu")

PACKAGE = ROOT / "torch_sparse_ascend"
MODULES = sorted(PACKAGE.glob("*/*.py"))
FAMILIES = {"banded", "sparse", "triangular"}
# What each folder may use besides itself.
PYTHON_LAYERS = {
    "_core": set(),
    **{f"_{family}": {"_core"} for family in FAMILIES},
    "_distributed": {"_core", *(f"_{family}" for family in FAMILIES)},
    "_self_check": {"_core", "__init__"},
}
ABOVE_BACK_ENDS = {"portable", "core", *FAMILIES}
NATIVE_LAYERS = {
    "portable": set(),
    "core": set(),
    "ascend_kernels": {"portable"},
    **{family: {"core", "portable"} for family in FAMILIES},
    "cpu": ABOVE_BACK_ENDS,
    "simt": ABOVE_BACK_ENDS,
    "cuda": {*ABOVE_BACK_ENDS, "simt"},
    "npu": {*ABOVE_BACK_ENDS, "simt", "ascend_kernels"},
}


def nodes_of(path):
    return ast.walk(ast.parse(path.read_text()))


def test_imports_go_one_way():
    for path in MODULES:
        used = set()
        for node in nodes_of(path):
            if isinstance(node, ast.ImportFrom) and node.level == 2:
                used.add((node.module or "__init__").split(".")[0])
            elif isinstance(
                node, (ast.Import, ast.ImportFrom)
            ) and "torch_sparse_ascend" in ast.unparse(node):
                used.add("__init__")
        assert used <= PYTHON_LAYERS[path.parent.name], path


def test_includes_go_one_way_and_stay_within_their_family():
    def layer(parts):
        return parts[parts[0] == "csrc"]

    files = [p for folder in ("csrc", "ascend_kernels") for p in (ROOT / folder).rglob("*.*")]
    assert len(files) > 100
    for path in files:
        own = path.relative_to(ROOT).parts
        for name in re.findall(r'#include "((?:csrc|ascend_kernels)/.*)"', path.read_text()):
            other = name.split("/")
            assert layer(other) in {layer(own), *NATIVE_LAYERS[layer(own)]}, (path, name)
            assert len(FAMILIES & {*own, *other}) < 2, (path, name)


def test_one_module_has_the_private_names_of_torch():
    for path in set(MODULES) - {PACKAGE / "_core/torch_private.py"}:
        dotted = (ast.Attribute, ast.Import, ast.ImportFrom)
        for text in (ast.unparse(node) for node in nodes_of(path) if isinstance(node, dotted)):
            assert not re.search(r"\btorch(\.\w+)*(\.| import (.*, )?)_[A-Za-z]", text), (
                path,
                text,
            )


def test_every_op_is_declared_with_the_rules_that_its_schema_needs():
    prefix, twin = "sparse_ascend::", "_differentiate_"
    names = {
        n.removeprefix(prefix)
        for n in torch._C._dispatch_get_all_op_names()
        if n.startswith(prefix)
    }
    assert set(DECLARATIONS) == {name for name in names if not name.startswith(twin)}
    for name, declared in DECLARATIONS.items():
        assert (declared.derivatives is not None) == (twin + name in names), name
        if declared.derivatives:
            assert declared.vmap and declared.axes, name
            assert declared.autocast or name.startswith("_"), name
