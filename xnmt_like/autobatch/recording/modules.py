"""Decides how each module's call is recorded: by its batched form, as a cell, or operation by operation."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import is_grad_enabled, nn
from torch.nn import functional
from torch.utils.hooks import RemovableHandle

from xnmt_like.autobatch.declarations import find_batched_form, is_marked_cell
from xnmt_like.autobatch.recording.catalog import parse_key, type_key
from xnmt_like.autobatch.recording.cells import trace
from xnmt_like.autobatch.recording.forms import FormRunner, settings_of
from xnmt_like.autobatch.recording.lazy import STAND_INS, Lazy, Settled
from xnmt_like.autobatch.recording.purity import Guard, guards_of_purity, has_hooks, is_stock
from xnmt_like.autobatch.recording.recorder import Args, Recorder, Unrecordable
from xnmt_like.autobatch.recording.routes import record
from xnmt_like.autobatch.signatures import Reference, Signature, Slot, leaves
from xnmt_like.autobatch.thread_state import any_autocast

_NO_CALL = (None, None, None)


class _Plan:
    """What was found out about a module. It lasts for one `batch_map` at most, since hooks and settings may change."""

    def __init__(self, module: nn.Module, is_steady: bool) -> None:
        self.module = module
        self.signatures: dict[tuple[Any, ...], Signature] = {}
        self.last_at: dict[int, tuple[Any, Any, Any]] = {}  # by instruction: code, state and signature
        self.form: FormRunner | None = None
        self.guards: list[Guard] = []
        self.is_marked = is_marked_cell(type(module))
        self.traced_shapes: dict[str, list[torch.Size]] = {}
        self.is_one_call = False
        form = find_batched_form(type(module))
        guards = None if not is_steady else [] if form or self.is_marked else guards_of_purity(module)
        if guards is not None:
            self.is_one_call, self.guards = True, guards
            self.form = FormRunner(module, form) if form else None
        self.takes_any_shape = self.is_marked or self.form is not None
        # As a cell, the module of `nn.ReLU()(x)` would be new in each call, and alike to no other.
        self.is_one_operation = is_stock(type(module)) and not module._parameters and not module._modules
        self.linear = (module.weight, module.bias) if type(module) is nn.Linear else None


class Modules:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.assigned: dict[int, tuple[nn.Module, set[str]]] = {}  # the attributes that examples have set
        self.volatile: set[int] = set()  # the modules whose attributes differ between the examples that take turns
        self._plans: dict[int, _Plan] = {}
        self._parts: set[int] = set()  # of the modules whose calls are recorded as one
        self._form_parts: set[int] = set()
        self._references: dict[int, Reference] = {}
        self._hooks_registered = RemovableHandle.next_id

    def call(
        self, original: Callable[..., Any], module: nn.Module, args: Args, kwargs: dict[str, Any], frame: FrameType
    ) -> Any:
        if RemovableHandle.next_id != self._hooks_registered:
            self._hooks_registered = RemovableHandle.next_id
            self._before_change(None)
        plan = self._plans.get(id(module)) or self._plan(module)
        if not plan.is_one_call:
            return original(module, *args, **kwargs)
        for namespace, name, value in plan.guards:
            if namespace.get(name) is not value:
                plan.is_one_call = False
                return original(module, *args, **kwargs)
        # The same call as the last one from this place is the commonest by far, and needs no key.
        code, state, signature = plan.last_at.get(frame.f_lasti, _NO_CALL)
        if code is frame.f_code and not kwargs and state is is_grad_enabled() and not any_autocast():
            kinds: tuple[Any, ...] = ()
            ids = []
            for arg in args:
                if type(arg) is not Lazy and type(arg) is not Settled:
                    break
                kinds += (arg.kind,)
                ids.append(arg.id)
            else:
                if kinds == signature.operands:
                    return self._recorder.emit(signature, ids)
        return self._record(plan, original, args, kwargs, frame)

    def _record(
        self,
        plan: _Plan,
        original: Callable[..., Any],
        args: Args,
        kwargs: dict[str, Any],
        frame: FrameType,
    ) -> Any:
        module = plan.module
        if plan.is_one_operation or (
            not plan.takes_any_shape and args and type(args[0]) is Lazy and not args[0].kind.is_vector
        ):
            if plan.linear is not None and len(args) == 1 and not kwargs:
                return record(self._recorder, functional.linear, (args[0], *plan.linear), None, frame)
            return module.forward(*args, **kwargs)
        recorder = self._recorder
        try:
            if plan.form is None:
                key, ids = recorder.key_of(original, args, kwargs, frame)
            else:
                referring = tuple([arg if type(arg) is Lazy else self._refer(arg) for arg in args])
                named = kwargs and {name: self._refer(arg) for name, arg in kwargs.items()}
                key, ids = recorder.key_of(original, referring, named, frame)
        except Unrecordable as error:
            if plan.form is not None:
                recorder.host.count_alone(type(module).__name__, frame, f"cannot use its batched form: it {error}")
            return module.forward(*args, **kwargs)
        signature = plan.signatures.get(key)
        if signature is None:
            signature = plan.signatures[key] = self._learn(plan, original, parse_key(key, frame))
        if signature.runner is None:
            return module.forward(*args, **kwargs)
        if not kwargs and STAND_INS.issuperset(map(type, args)):
            plan.last_at[frame.f_lasti] = frame.f_code, signature.state, signature
        return recorder.emit(signature, ids)

    def before_assignment(self, module: nn.Module, name: str) -> None:
        self.assigned.setdefault(id(module), (module, set()))[1].add(name)
        self._before_change(module)

    def _before_change(self, module: nn.Module | None) -> None:
        """A module, or any if None, is about to change."""
        if self._form_parts and (module is None or id(module) in self._form_parts):
            # A form reads its module when the group runs, whereas a cell's trace already holds all it read.
            self._recorder.aliases.settle_all()
        if module is None or id(module) in self._parts:
            self.forget()

    def forget(self) -> None:
        self._plans.clear()
        self._parts.clear()
        self._references.clear()

    def _plan(self, module: nn.Module) -> _Plan:
        plan = self._plans[id(module)] = _Plan(module, self._is_steady(module))
        if plan.is_one_call:
            self._parts.update(map(id, module.modules()))
        if plan.form:
            self._watch(module)
        return plan

    def _is_steady(self, module: nn.Module) -> bool:
        is_volatile = not self.volatile.isdisjoint(map(id, module.modules()))
        return not (is_volatile or has_hooks(module) or _holds_lazy_values(module))

    def _refer(self, argument: Any) -> Any:
        if not issubclass(type(argument), nn.Module):
            return argument
        if id(argument) not in self._references:
            if not self._is_steady(argument):
                raise Unrecordable(f"takes a {type(argument).__name__} that has hooks or holds values")
            self._references[id(argument)] = Reference(argument, settings_of(argument))
            self._watch(argument)
        return self._references[id(argument)]

    def _watch(self, module: nn.Module) -> None:
        """A form will read this module when its group runs."""
        parts = list(module.modules())
        self._parts.update(map(id, parts))
        self._form_parts.update(map(id, parts))
        tensors = [each for part in parts for each in (*part._parameters.values(), *part._buffers.values())]
        with torch._C.DisableTorchFunction():
            dense = (tensor for tensor in tensors if tensor is not None and tensor.layout == torch.strided)
            self._recorder.weight_storages.update(tensor.untyped_storage()._cdata for tensor in dense)

    def _learn(self, plan: _Plan, original: Callable[..., Any], signature: Signature) -> Signature:
        signature.function, signature.name = plan.module.forward, type(plan.module).__name__
        if plan.form and signature.operands:
            plan.form.complete(signature, self._recorder.catalog)
        elif _suits_a_cell(plan, signature) and trace(self._recorder, original, plan.module, signature):
            has_weights = next(plan.module.parameters(), None) is not None
            shapes = tuple(kind.shape for kind in signature.operands)
            alike = (signature.plain_arguments, signature.state, shapes, type_key(signature.operands))
            signature.group_key = (plan, None if has_weights else signature.site, alike)
        return signature


def _suits_a_cell(plan: _Plan, signature: Signature) -> bool:
    """Only calls of equal shapes join as cells. So where shapes may vary, single operations do better."""
    if not signature.operands or plan.form:
        return False
    if plan.is_marked:
        return True
    plain = [leaf for leaf in leaves((signature.args, signature.kwargs)) if type(leaf) is not Slot]
    if any(leaf is not None and type(leaf) is not bool for leaf in plain):
        return False
    shapes = [kind.shape for kind in signature.operands]
    if not all(kind.is_vector for kind in signature.operands):
        return False
    return plan.traced_shapes.setdefault(signature.plain_arguments, shapes) == shapes


def _holds_lazy_values(module: nn.Module) -> bool:
    """As an attention layer may, for the sentence at hand. Such a value is an operand that its call does not name."""
    values = (value for part in module.modules() for value in vars(part).values())
    return any(
        type(leaf) in (Lazy, Settled) for value in values for leaf in (value if type(value) is tuple else (value,))
    )
