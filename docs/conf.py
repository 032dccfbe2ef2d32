"""Sphinx settings for the manual, which scripts/docs builds."""

import inspect
import re
from importlib.metadata import version as installed_version
from typing import Any

from sphinx.application import Sphinx
from sphinx.util.inspect import stringify_signature

project = "torch_sparse_ascend"
release = installed_version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "literal"  # docstrings put code in single backticks
highlight_language = "none"
smartquotes = False  # it would turn the -- of an option into a dash

autodoc_default_options = dict.fromkeys(
    ["members", "inherited-members", "special-members", "undoc-members"], True
)
autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # the docstrings say what each argument takes
add_module_names = False

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False

OPERATORS = {
    f"__{name}__"
    for name in (
        *("call", "getitem", "neg"),
        *(side + op for op in ("add", "sub", "mul", "matmul", "truediv") for side in ("", "r")),
    )
}


def skip_member(
    app: Sphinx, what: str, name: str, member: Any, skip: bool, options: Any
) -> bool | None:
    """Of the special methods, only operators with a docstring are shown."""
    if not name.startswith("__"):
        return None
    return not (name in OPERATORS and inspect.isfunction(member) and member.__doc__)


def hide_private_parameters(
    app: Sphinx, what: str, name: str, thing: Any, options: Any, *written: str | None
) -> tuple[str, None] | None:
    """A constructor's parameters that start with an underscore are for the package alone."""
    if what != "class":
        return None
    parameters = inspect.signature(thing).parameters.values()
    public = [parameter for parameter in parameters if not parameter.name.startswith("_")]
    text = stringify_signature(inspect.Signature(public), show_annotation=False)
    return text if public else "", None


def escape_shapes(
    app: Sphinx, what: str, name: str, thing: Any, options: Any, lines: list[str]
) -> None:
    """Outside code, the star of a shape such as [*, nnz] would start emphasis."""
    code_or_star = re.compile(r"(`[^`]*`|^ *(?:>>>|\.\.\.) .*)|\[\*", re.MULTILINE)
    lines[:] = code_or_star.sub(lambda match: match[1] or r"[\*", "\n".join(lines)).split("\n")


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip_member)
    app.connect("autodoc-process-signature", hide_private_parameters)
    app.connect("autodoc-process-docstring", escape_shapes)
