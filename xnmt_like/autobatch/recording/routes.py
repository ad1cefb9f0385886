"""What becomes of a call of each of torch's functions. A route takes the recorder, the call and the caller's frame."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xnmt_like.autobatch.recording.eager import lazies_in, read, run_alone
from xnmt_like.autobatch.recording.indices import as_operands, row_span, rows_one_by_one, shape_of
from xnmt_like.autobatch.recording.lazy import Lazy, unwrap
from xnmt_like.autobatch.recording.mutation import change, change_now, changes_in_place, record_change
from xnmt_like.autobatch.recording.recorder import Args, Kwargs, Recorder, Unrecordable
from xnmt_like.autobatch.rules.indexing import with_item
from xnmt_like.autobatch.signatures import leaves, map_leaves, name_of, names

Route = Callable[[Recorder, Any, Args, Kwargs, FrameType], Any]

_KNOWN_FROM_KIND = names(
    "shape dtype device ndim is_cuda is_cpu requires_grad layout is_nested is_sparse is_quantized is_meta is_mkldnn "
    "size dim numel is_floating_point is_complex ndimension nelement"
)


def record(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    if kwargs:
        if kwargs.get("inplace"):
            return change(recorder, function, args, kwargs, frame)
        if kwargs.get("out") is not None:
            return change_now(recorder, function, args, kwargs, frame)
    try:
        signature, ids = recorder.signature_of(function, args, kwargs, frame)
    except Unrecordable as error:
        return run_alone(recorder, function, args, kwargs, frame, str(error))
    if signature.runner is None:
        return run_alone(recorder, function, args, kwargs, frame, signature.reason)
    if signature.view_of is not None:
        base = ids[signature.view_of]
        if signature.is_identity and signature.view_of == 0 and args:
            return args[0]
        if base in recorder.tape.constants and not signature.operands[signature.view_of].shared:
            return _view_of_constant(recorder, signature, function, args, kwargs, frame)
    return recorder.emit(signature, ids)


def _view_of_constant(
    recorder: Recorder, signature: Any, function: Any, args: Args, kwargs: Kwargs, frame: FrameType
) -> Any:
    """A view of a real tensor must be real too: the tape has only a copy."""
    if signature.name in ("view_as", "expand_as", "reshape_as", "type_as", "to"):
        return _by_shape(recorder, function, args, kwargs, frame)
    waits = any(not lazy.kind.is_number for lazy in lazies_in(recorder, (args, kwargs)))
    return run_alone(recorder, function, args, kwargs, frame, "takes a view of a real tensor" if waits else "")


def _broadcast(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    """As a call for each tensor, since a recorded call can be a view of only one operand."""
    tensors = list(leaves(args))
    shape = np.broadcast_shapes(*map(shape_of, tensors))
    return tuple(recorder.call(Tensor.expand, (tensor, shape), None, frame) for tensor in tensors)


def _arithmetic(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    """A number becomes an operand, so that `loss / len(words)` is the same call in every example."""
    if len(args) == 2 and not kwargs and type(args[0]) is Lazy and type(args[1]) in (int, float):
        kind = args[0].kind
        if kind.dtype in (torch.float32, torch.float64) and not kind.shared:
            args = (args[0], recorder.number(float(args[1])))
    return record(recorder, function, args, kwargs, frame)


def _get_item(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    tensor, index = args
    shape = shape_of(tensor)
    span = row_span(shape, index)
    if span is not None and type(tensor) is Lazy and not tensor.kind.shared:
        return record(recorder, Tensor.narrow, (tensor, 0, recorder.number(span[0]), span[1]), None, frame)
    return record(recorder, function, (tensor, as_operands(recorder, shape, index)), None, frame)


def _set_item(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> None:
    tensor, index, value = args
    if type(tensor) is Lazy or id(tensor) in recorder.promoted or lazies_in(recorder, (index, value)):
        operands = (tensor, as_operands(recorder, shape_of(tensor), index), value)
        if any(record_change(recorder, with_item, each, None, frame) for each in (operands, args)):
            return
    change_now(recorder, function, args, kwargs, frame)


def _unbind(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    dim = args[1] if len(args) > 1 else (kwargs or {}).get("dim", 0)
    if args and type(args[0]) is Lazy and args[0].kind.shape and type(dim) is int and dim == 0:
        return rows_one_by_one(recorder, args[0], frame)
    return record(recorder, function, args, kwargs, frame)


def _by_shape(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    """For calls such as `zeros_like`, which look at a lazy value's shape and type but not at its contents."""
    first_only = name_of(function).startswith("new_") or name_of(function).endswith("_like")
    if first_only and lazies_in(recorder, (args[1:], kwargs)):
        return run_alone(recorder, function, args, kwargs, frame)

    def empty(leaf: Any) -> Any:
        return torch.empty(leaf.shape, dtype=leaf.dtype, device=leaf.device) if type(leaf) is Lazy else leaf

    with torch._C.DisableTorchFunction():
        return function(*map_leaves(empty, unwrap(args)), **map_leaves(empty, unwrap(kwargs or {})))


def _property(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    """For what `Lazy` answers by itself. The call comes here if it was made on a real tensor."""
    tensor = recorder.promoted[id(args[0])][1] if id(args[0]) in recorder.promoted else args[0]
    if type(tensor) is not Lazy:
        with torch._C.DisableTorchFunction():
            return function(*args, **(kwargs or {}))
    answer = getattr(tensor, name_of(function))
    return answer(*args[1:], **(kwargs or {})) if callable(answer) else answer


def _unless_stateful(is_stateful: Callable[[Args, dict[str, Any]], bool], reason: str) -> Route:
    def route(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
        if is_stateful(args, kwargs or {}):
            return run_alone(recorder, function, args, kwargs, frame, reason)
        return record(recorder, function, args, kwargs, frame)

    return route


def _renormalizing(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    if (kwargs or {}).get("max_norm") is not None:
        return run_alone(recorder, function, args, kwargs, frame, "changes its weight")
    return record(recorder, function, args, kwargs, frame)


def _alone(reason: str) -> Route:
    return lambda recorder, function, args, kwargs, frame: run_alone(recorder, function, args, kwargs, frame, reason)


def _watch_gradient(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    """A hook sees the gradient from a value's later uses, which go through the real tensor, but no earlier ones."""
    for lazy in lazies_in(recorder, args[:1]):
        if lazy.id in recorder.operands:
            raise RuntimeError(f"Under batch_map, call {name_of(function)}() on a value before using that value.")
    return run_alone(recorder, function, args, kwargs, frame, "watches a gradient")


def _differentiate(recorder: Recorder, function: Any, args: Args, kwargs: Kwargs, frame: FrameType) -> Any:
    kwargs = {**(kwargs or {}), "retain_graph": True}  # other examples share the graph
    if lazies_in(recorder, (args[1:2] if name_of(function) == "grad" else (), kwargs.get("inputs"))):
        raise RuntimeError(
            "Under batch_map, no gradient can be taken with respect to an intermediate value. "
            "Make it a leaf first: x = x.detach().requires_grad_()."
        )
    return run_alone(recorder, function, args, kwargs, frame, "computes gradients")


def _names(route: Route, text: str) -> dict[str, Route]:
    return dict.fromkeys(names(text), route)


_ROUTES: dict[str, Route] = {
    **_names(_arithmetic, "__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__ __rdiv__ add sub mul div"),
    **_names(read, "item tolist equal allclose is_nonzero tensor __bool__ __int__ __float__ __index__ __complex__"),
    **_names(read, "__repr__ __format__ __contains__ __deepcopy__ __reduce_ex__"),
    **_names(_by_shape, "zeros_like ones_like empty_like full_like rand_like randn_like randint_like element_size"),
    **_names(_by_shape, "new_zeros new_ones new_empty new_full new_tensor new_empty_strided"),
    **_names(_alone(""), "numpy __array__ __dlpack__ data_ptr untyped_storage storage stride is_contiguous new"),
    **_names(_alone(""), "grad_fn is_leaf data"),
    **_names(_alone("packs sequences"), "_pack_padded_sequence _pad_packed_sequence"),
    **_names(_watch_gradient, "register_hook retain_grad"),
    **_names(_renormalizing, "embedding embedding_bag"),
    **_names(
        _unless_stateful(lambda args, _: len(args) > 3 and type(args[3]) is not bool, "takes a packed sequence"),
        "lstm gru rnn_tanh rnn_relu",
    ),
    "batch_norm": _unless_stateful(
        lambda args, kwargs: kwargs.get("training", True) and any(arg is not None for arg in args[1:3]),
        "updates running statistics",
    ),
    "instance_norm": _unless_stateful(
        lambda args, kwargs: kwargs.get("use_input_stats", True) and kwargs.get("running_mean", args[1:]) is not None,
        "updates running statistics",
    ),
    "backward": _differentiate,
    "__getitem__": _get_item,
    "__setitem__": _set_item,
    "__len__": _by_shape,
    "unbind": _unbind,
    "broadcast_tensors": _broadcast,
}


CHANGES = (change, _set_item)


def route_of(function: Any) -> Route:
    name = name_of(function)
    if function is torch.autograd.grad:
        return _differentiate
    if name in _ROUTES:
        return _ROUTES[name]
    if name in _KNOWN_FROM_KIND:
        return _property
    if function.__name__ == "__get__" and name not in ("T", "mT", "H", "mH", "real", "imag"):
        return _alone("")
    return change if changes_in_place(name) else record
