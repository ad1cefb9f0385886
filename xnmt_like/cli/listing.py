"""The output of `list`."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from xnmt_like.config import component_help, components_by_kind


def print_components() -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column()
    for kind, components in components_by_kind().items():
        table.add_row(Text(kind, style="bold"))
        for component in components:
            table.add_row(Text(f"  !{component.tag}"), Text(component.summary))
    _console().print(table)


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
