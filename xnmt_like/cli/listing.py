"""The output of `list`."""

import textwrap

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from xnmt_like.config import component_help, components_by_kind


def print_components() -> None:
    kinds, console = components_by_kind(), _console()
    indent = 5 + max(len(component.tag) for components in kinds.values() for component in components)
    for kind, components in kinds.items():
        console.print(Text(kind, style="bold"))
        for component in components:
            lines = textwrap.wrap(component.summary, max(20, console.width - indent))
            text = f"  !{component.tag}".ljust(indent) + ("\n" + " " * indent).join(lines)
            console.print(Text(text.rstrip()), soft_wrap=True)


def print_component(tag: str) -> None:
    component, console = component_help(tag), _console()
    console.print(Text.assemble((f"!{component.tag}", "bold"), f" ({component.kind})"))
    for paragraph in component.description.split("\n\n"):
        console.print(Text(" ".join(paragraph.split())))
    console.print("" if component.options else "\nIt has no options.")
    for option in component.options:
        default = "required" if option.default is None else f"default: {option.default}"
        console.print(Text.assemble((option.name, "bold"), f": {option.type}; {default}"))
        if option.help:
            console.print(Padding(Text(option.help), (0, 0, 0, 4), expand=False))


def _console() -> Console:
    console = Console()
    return console if console.is_terminal else Console(width=160)
