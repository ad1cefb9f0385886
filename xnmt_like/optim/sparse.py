"""Lazy updates: a table with a sparse gradient has only the rows in that gradient, and their state, updated."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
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


def coalesce_gradient(parameter: Tensor) -> Tensor:
    """Sums the repeated rows of a sparse gradient, and keeps the result so that it is done once."""
    assert parameter.grad is not None
    if not parameter.grad.is_coalesced():
        parameter.grad = parameter.grad.coalesce()
    return parameter.grad


def _gather_rows(optimizer: Optimizer, table: Tensor) -> Tensor:
    gradient = coalesce_gradient(table)
    if gradient.sparse_dim() != 1:
        gradient = table.grad = gradient.to_dense().to_sparse(1)
    indices = gradient.indices()[0]
    rows = table.detach().index_select(0, indices)  # (present, width)
    rows.grad = gradient.values().contiguous()
    optimizer.state[rows] = {
        name: value.index_select(0, indices) if _is_per_element(value) else value
        for name, value in optimizer.state[table].items()
    }
    return rows


def _scatter_rows(optimizer: Optimizer, table: Tensor, rows: Tensor) -> None:
    indices, state = coalesce_gradient(table).indices()[0], optimizer.state[table]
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
