"""Lazy updates: a table with a sparse gradient has only the rows in that gradient, and their state, updated."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim import Optimizer


@contextmanager
def present_rows_only(optimizer: Optimizer) -> Iterator[None]:
    """While this is open, the optimizer sees each such table as a small dense parameter made of those rows.

    So its own fused kernels do the arithmetic. It must work element by element, with state that starts at zero.
    """
    swaps = [
        (group["params"], place, table, _gather_rows(optimizer, table))
        for group in optimizer.param_groups
        for place, table in enumerate(group["params"])
        if table.grad is not None and table.grad.is_sparse
    ]
    for parameters, place, _, rows in swaps:
        parameters[place] = rows
    try:
        yield
    finally:
        for parameters, place, table, rows in swaps:
            parameters[place] = table
            _scatter_rows(optimizer, table, rows)


def row_gradient(parameter: Tensor) -> Tensor:
    """A sparse gradient as whole rows, each listed once. The parameter keeps the result, so that it is made once."""
    gradient = parameter.grad
    assert gradient is not None
    if not gradient.is_coalesced():
        gradient = parameter.grad = gradient.coalesce()
    if gradient.sparse_dim() > 1:  # single elements, as from `gather(sparse_grad=True)`
        first, *others = gradient.indices()
        rows, places = first.unique_consecutive(return_inverse=True)
        values = gradient.values().new_zeros(len(rows), *parameter.shape[1:])
        values[places, *others] = gradient.values()
        gradient = parameter.grad = torch.sparse_coo_tensor(
            rows[None], values, parameter.shape, check_invariants=False, is_coalesced=True
        )
    return gradient


def gradient_values(parameter: Tensor) -> Tensor:
    """The gradient's numbers, to read or to change in place: of a sparse one, the rows present."""
    assert parameter.grad is not None
    return row_gradient(parameter).values() if parameter.grad.is_sparse else parameter.grad


def sparse_tables(model: nn.Module) -> Iterator[str]:
    """The names of the trained weights whose modules say, as `nn.Embedding` does, that their gradients are sparse."""
    for name, module in model.named_modules():
        weight = getattr(module, "weight", None)
        if getattr(module, "sparse", None) is True and isinstance(weight, Tensor) and weight.requires_grad:
            yield f"{name}.weight".lstrip(".")


def _gather_rows(optimizer: Optimizer, table: Tensor) -> Tensor:
    gradient = row_gradient(table)
    indices = gradient.indices()[0]
    rows = table.detach().index_select(0, indices)  # (present, width)
    rows.grad = gradient.values().contiguous()
    optimizer.state[rows] = {
        name: value.index_select(0, indices) if _is_per_element(value) else value
        for name, value in optimizer.state[table].items()
    }
    return rows


def _scatter_rows(optimizer: Optimizer, table: Tensor, rows: Tensor) -> None:
    indices, state = row_gradient(table).indices()[0], optimizer.state[table]
    table.detach().index_copy_(0, indices, rows)
    for name, value in optimizer.state.pop(rows).items():
        if not _is_per_element(value):
            state[name] = value
            continue
        if name not in state:
            state[name] = torch.zeros_like(table)
        state[name].index_copy_(0, indices, value)


def _is_per_element(value: object) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0
