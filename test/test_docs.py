"""The pages' links resolve, their code runs, and the reference is complete."""

import ast
import re

import pytest
import torch
from support import ROOT

import torch_sparse_ascend as tsa

LINK, CODE = r"\]\((?!http)([^)#]*)#?([^)]*)\)", r"```python\n(.*?)```"
READMES = [ROOT / "README.md", ROOT / "README.zh-CN.md"]
REFERENCE = ROOT / "docs/reference.md"


def text_of(page):
    return page.read_text(encoding="utf-8")


def code_of(page):
    return "\n".join(re.findall(CODE, text_of(page), re.DOTALL))


def pages_with(pattern, but=()):
    pages = [*READMES, *sorted(ROOT.glob("docs/**/*.md"))]
    found = [
        page
        for page in pages
        if re.search(pattern, text_of(page), re.DOTALL) and page.stem not in but
    ]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", text_of(page), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.only("cpu")
@pages_with(LINK)
def test_links_and_anchors_resolve(page):
    for name, anchor in re.findall(LINK, text_of(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            assert anchor in anchors_of(target)


# test/distributed runs the code of distributed.md, under torchrun.
@pytest.mark.only("cpu")
@pages_with(CODE, but=("stand-in", "distributed"))
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_of(page), {"__name__": "__main__"})


@pytest.mark.only("npu")
def test_the_code_about_the_stand_in_runs():
    exec(code_of(ROOT / "docs/developing/stand-in.md"), {"__name__": "__main__"})


@pytest.mark.only("cpu")
def test_the_readmes_have_the_same_code():
    english, chinese = (ast.unparse(ast.parse(code_of(page))) for page in READMES)
    assert english
    assert chinese == english


@pytest.mark.only("cpu")
def test_the_reference_has_every_public_name():
    listed = re.findall(r"^\.\. auto(?:function|class):: (\w+)", text_of(REFERENCE), re.MULTILINE)
    assert sorted(listed) == sorted(set(tsa.__all__) - {"__version__"})


@pytest.mark.only("cpu")
def test_the_reference_has_the_schema_of_every_public_op():
    block = re.search(r"```text\n(.*?)```", text_of(REFERENCE), re.DOTALL)[1]
    listed = ["sparse_ascend::" + " ".join(schema.split()) for schema in block.split("\n\n")]
    registered = [
        str(schema)
        for schema in torch._C._jit_get_all_schemas()
        if re.match(r"sparse_ascend::[^_]", schema.name)
    ]
    assert sorted(listed) == sorted(registered)


@pytest.mark.only("cpu")
def test_every_example_is_on_the_examples_page():
    linked = re.findall(
        r"\(\.\./\.\./examples/(\w+\.py)\)", text_of(ROOT / "docs/using/examples.md")
    )
    assert set(linked) == {path.name for path in ROOT.glob("examples/*.py")}
