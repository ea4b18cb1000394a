"""Write reference/api.md and reference/cli.md. `make docs` runs this script.

The API page is rendered from the signatures, numpydoc docstrings and parameter tables of the
public names. The command page is rendered from the click commands.
"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import daskcluster as dc
from daskcluster._registry import ESTIMATOR_NAMES
from daskcluster.base import Interval, ParameterTable, SaveMixin
from daskcluster.cli import main

OUTPUT_DIRECTORY = Path(__file__).parent / "reference"

_SECTION_HEADER = re.compile(r"^([\w ]+)\n-{3,}\n", re.MULTILINE)
# A name, an optional type after " : ", and an optional indented description.
_ENTRY = re.compile(r"^(\S.*?)(?: : (.*))?$((?:\n+ {4}.*)*)", re.MULTILINE)
_ENTRY_SECTIONS = ("Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns")
_LIST_ITEM_START = re.compile(r"\n(?=(?:-|\d+\.) )")
# The other members of Rows are for the library's own use.
_PUBLIC_ROWS_MEMBERS = ("n_rows", "n_features", "shape", "dtype", "sample")

# Each group is listed once, instead of under every command. It is given by its first and last flag.
_SHARED_OPTION_GROUPS = {
    "Input options": ("--features", "--encoding"),
    "Job options": ("--memory-limit", "--quiet"),
}
_FIT_OPTIONS_HEADING = "Options of every fit"

type Blocks = Iterator[str]  # Markdown paragraphs, headings, lists, tables and code blocks.


def unwrap_lines(text: str) -> str:
    """Join the lines of a paragraph."""
    return " ".join(text.split())


def format_link(heading: str) -> str:
    """Return a link to a heading on the same page, with the anchor that GitHub generates."""
    anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def format_signature(name: str, function: Any) -> str:
    """Return the signature as inline code, without `self` and without annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    signature = re.sub(r"<class '(.*?)'>", r"\1", str(inspect.Signature(parameters)))
    return f"`{name}{signature}`"


def render_prose(text: str) -> Blocks:
    """Render free text, which may contain lists and indented formulas."""
    for paragraph in filter(None, text.strip("\n").split("\n\n")):
        if paragraph.startswith("    "):
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        else:
            yield "\n".join(map(unwrap_lines, _LIST_ITEM_START.split(paragraph)))


def render_entries(text: str, parameter_table: ParameterTable) -> str:
    """Render a section such as Parameters as a list, with the ranges that `parameter_table` has."""
    items = []
    for name, type_line, description in _ENTRY.findall(text):
        sentences = [unwrap_lines(description)] if description else []
        parameter = parameter_table.get(name)
        if parameter and any(isinstance(item, Interval) for item in parameter.constraints):
            sentences.append(f"Must be {parameter.describe()}.")
        item = f"- `{name}` ({type_line})" if type_line else f"- `{name}`"
        items.append(f"{item}: {' '.join(sentences)}" if sentences else item)
    return "\n".join(items)


def render_docstring(item: Any) -> Blocks:
    """Render the numpydoc docstring of a module, class or function."""
    summary, *sections = _SECTION_HEADER.split(inspect.getdoc(item) or "")
    yield from render_prose(summary)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
            continue
        yield f"*{title}*"
        if title in _ENTRY_SECTIONS:
            yield render_entries(body, getattr(item, "_parameter_table", {}))
        else:
            yield from render_prose(body)


def get_field_names(cls: Any) -> list[str]:
    """Return the fields of a result class, which is a dataclass or a named tuple."""
    if dataclasses.is_dataclass(cls) and cls is not dc.Rows:
        return [field.name for field in dataclasses.fields(cls)]
    return list(getattr(cls, "_fields", ()))


class ApiPage:
    """Renders the API page. A method that several classes inherit is rendered in full only once."""

    def __init__(self) -> None:
        self._heading_by_method: dict[Any, str] = {}

    def render(self) -> Blocks:
        """Render the whole page."""
        yield "# API reference"
        yield (
            "`make docs` generates this page from the docstrings. `dc` is `daskcluster`, and `np` "
            "is `numpy`. Import the names that an example uses, as in "
            "`from daskcluster import KMeans`."
        )
        yield (
            f"Noise has the label `dc.NOISE` ({dc.NOISE}). A row that was skipped for missing "
            f"values has the label `dc.MISSING` ({dc.MISSING})."
        )
        model_names = sorted([*ESTIMATOR_NAMES, "Pipeline"], key=str.lower)
        yield "## Estimators"
        yield (
            "Every estimator also has the methods that it inherits from scikit-learn, such as "
            "`get_params`, and this one:"
        )
        yield format_signature("save", SaveMixin.save)
        yield from render_docstring(SaveMixin.save)
        yield from self._render_objects(dc, "dc", model_names)

        yield "## Functions"
        other_names = [
            name for name in dir(dc) if callable(getattr(dc, name)) and name not in model_names
        ]
        yield from self._render_objects(dc, "dc", sorted(other_names, key=str.lower))
        yield from self._render_objects(dc.datasets, "dc.datasets", ["make_blobs"])
        for title, name in (("Scores", "metrics"), ("Plots", "plot")):
            module = getattr(dc, name)
            yield f"## {title}"
            yield from render_docstring(module)
            yield from self._render_objects(module, f"dc.{name}", module.__all__)

        yield "## Errors"
        yield "These are in `daskcluster.errors`."
        yield "\n".join(
            f"- `{name}({', '.join(base.__name__ for base in cls.__bases__)})`: {cls.__doc__}"
            for name, cls in inspect.getmembers(dc.errors, inspect.isclass)
        )

    def _render_objects(self, module: Any, prefix: str, names: Iterable[str]) -> Blocks:
        for name in names:
            item = getattr(module, name)
            render = self._render_class if inspect.isclass(item) else self._render_function
            yield from render(f"{prefix}.{name}", item)

    def _render_function(self, heading: str, function: Any) -> Blocks:
        """Render a function, followed by its result class unless that has its own public name."""
        yield f"### {heading}"
        yield format_signature(heading, function)
        yield from render_docstring(function)
        result_class = inspect.signature(function).return_annotation
        if get_field_names(result_class) and result_class.__name__ not in dc.metrics.__all__:
            yield from self._render_class(f"{result_class.__name__}, from {heading}", result_class)

    def _render_class(self, heading: str, cls: type) -> Blocks:
        yield f"### {heading}"
        if cls.__name__ in ESTIMATOR_NAMES:
            yield format_signature(heading, cls)
        yield from render_docstring(cls)
        field_names = get_field_names(cls)
        if field_names:
            yield f"Its fields are {', '.join(f'`{name}`' for name in field_names)}."
        members = list(self._render_members(heading, cls))
        if members:
            yield "*Methods and properties*"
            yield from members

    def _render_members(self, heading: str, cls: type) -> Blocks:
        """Render a list item for each public method and property that daskcluster defines."""
        for name in _PUBLIC_ROWS_MEMBERS if cls is dc.Rows else dir(cls):
            member = inspect.getattr_static(cls, name)
            function = member.fget if isinstance(member, property) else member
            if name.startswith("_") or name == "save" or not inspect.isfunction(function):
                continue
            if not function.__module__.startswith("daskcluster."):
                continue
            title = f"`{name}`" if isinstance(member, property) else format_signature(name, member)
            blocks = list(render_docstring(function))
            first_heading = self._heading_by_method.setdefault(function, heading)
            if first_heading != heading and len(blocks) > 1:
                blocks = [f"{blocks[0]} See {format_link(first_heading)}."]
            description = textwrap.indent("\n\n".join(blocks), "  ").strip()
            yield f"- {title}: {description}" if description else f"- {title}"


def list_options(command: click.Command) -> dict[str, click.Option]:
    """Return a command's options by their long flag, in the order of its help."""
    return {
        max(parameter.opts, key=len): parameter
        for parameter in command.params
        if isinstance(parameter, click.Option)
    }


def render_option_table(options: Iterable[click.Option]) -> str:
    """Render options as `--help` describes them."""
    lines = ["| Option | Description |", "|---|---|"]
    for option in options:
        record = option.get_help_record(click.Context(main))
        if record is not None:
            flags, description = (unwrap_lines(text).replace("|", r"\|") for text in record)
            lines.append(f"| `{flags}` | {description} |")
    return "\n".join(lines)


def render_options(command: click.Command, groups: dict[str, dict[str, click.Option]]) -> Blocks:
    """Render a command's options, with a link instead of each of the `groups` that it has.

    `groups` maps the heading under which shared options are listed to those options, by flag.
    """
    options = list_options(command)
    links = []
    for heading, group in groups.items():
        if group.keys() <= options.keys():
            options = {flag: option for flag, option in options.items() if flag not in group}
            links.append(format_link(heading))
    if options:
        yield render_option_table(options.values())
    if links:
        yield f"Also accepted: {', '.join(links)}."


def render_command(
    name: str, command: click.Command, groups: dict[str, dict[str, click.Option]]
) -> Blocks:
    """Render a command's usage, help and options."""
    usage = " ".join(command.collect_usage_pieces(click.Context(command)))
    yield f"`daskcluster {name} {usage}`"
    yield from render_prose(inspect.cleandoc(command.help or ""))
    yield from render_options(command, groups)


def render_fit_group(fit_group: click.Group, groups: dict[str, dict[str, click.Option]]) -> Blocks:
    """Render the options that all `fit` subcommands share, and then each subcommand."""
    context = click.Context(fit_group)
    commands = {
        name: fit_group.get_command(context, name) for name in fit_group.list_commands(context)
    }
    options_by_command = [list_options(command) for command in commands.values()]
    common_options = {
        flag: option
        for flag, option in options_by_command[0].items()
        if all(flag in options for options in options_by_command)
    }
    yield "`daskcluster fit ESTIMATOR [OPTIONS] SOURCE`"
    yield f"{fit_group.help} The estimators are {', '.join(f'`{name}`' for name in commands)}."
    yield f"### {_FIT_OPTIONS_HEADING}"
    yield from render_options(click.Command("fit", params=list(common_options.values())), groups)
    for name, command in commands.items():
        yield f"### fit {name}"
        yield from render_command(f"fit {name}", command, {_FIT_OPTIONS_HEADING: common_options})


def render_cli_page() -> Blocks:
    """Render the command page."""
    all_options = list_options(main.commands["convert"])
    flags = list(all_options)
    groups = {}
    for title, (first_flag, last_flag) in _SHARED_OPTION_GROUPS.items():
        group_flags = flags[flags.index(first_flag) : flags.index(last_flag) + 1]
        groups[title] = {flag: all_options[flag] for flag in group_flags}

    yield "# Command reference"
    yield (
        "`make docs` generates this page from the commands' help. "
        "[The command-line guide](../guide/command-line.md) shows how to use them."
    )
    yield main.commands["score"].epilog or ""  # It explains both SOURCE and RESULT.
    for name, command in sorted(main.commands.items()):
        yield f"## {name}"
        if isinstance(command, click.Group):
            yield from render_fit_group(command, groups)
        else:
            yield from render_command(name, command, groups)
    for title, options in groups.items():
        yield f"## {title}"
        yield render_option_table(options.values())


def render_pages() -> dict[str, str]:
    """Return the text of each page, by file name."""
    pages = {"api.md": ApiPage().render(), "cli.md": render_cli_page()}
    return {name: "\n\n".join(filter(None, blocks)) + "\n" for name, blocks in pages.items()}


if __name__ == "__main__":
    for file_name, page_text in render_pages().items():
        (OUTPUT_DIRECTORY / file_name).write_text(page_text, encoding="utf-8", newline="\n")
