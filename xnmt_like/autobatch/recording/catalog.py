"""Finds the signature of a call, learning new ones by trying the function on made-up operands."""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from xnmt_like.autobatch.rules import Mapped, Once, choose_rule, has_rule
from xnmt_like.autobatch.signatures import INT, Kind, Signature, Site, Slot, map_leaves, shares_memory
from xnmt_like.autobatch.vectorize import vectorized

_MOST_SIGNATURES = 50_000
_KEY_HEAD = 4  # a key is: function, instruction, code, state, and then the arguments as `Recorder.describe` lists them

_per_thread = threading.local()


class Catalog:
    """A cache that outlives a `batch_map`. It holds no tensor and no module, and never changes a result."""

    def __init__(self) -> None:
        self.signatures: dict[tuple[Any, ...], Signature] = {}
        self.quick: dict[tuple[Any, ...], Signature] = {}  # those that have an `only_output`
        self.form_outputs: dict[Hashable, Any] = {}
        self.default_dtype = torch.get_default_dtype()
        self._kinds: dict[Hashable, Kind] = {}
        self._siblings: dict[tuple[Any, ...], Signature] = {}
        self._vectorizes: dict[Hashable, bool] = {}

    @staticmethod
    def of_this_thread() -> "Catalog":
        catalog: Catalog | None = getattr(_per_thread, "catalog", None)
        if (
            catalog is None
            or len(catalog.signatures) + len(catalog._kinds) > _MOST_SIGNATURES
            or catalog.default_dtype != torch.get_default_dtype()
        ):
            catalog = _per_thread.catalog = Catalog()
        return catalog

    def kind(self, *fields: Any) -> Kind:
        kind = self._kinds.get(fields)
        if kind is None:
            kind = self._kinds[fields] = Kind(*fields)
        return kind

    def kind_of(self, tensor: Tensor, shared: Hashable = None) -> Kind:
        return self.kind(tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad, shared)

    def learn(self, key: tuple[Any, ...], frame: FrameType, known: Sequence[Any]) -> Signature:
        """`known` has the operands that exist already, and None for the others."""
        pattern = tuple([Kind if type(token) is Kind else token for token in key])
        sibling = self._siblings.get(pattern)  # the same call on other shapes, which saves some of the work
        if sibling is None:
            signature = parse_key(key, frame)
        else:
            kinds = [token for token in key if type(token) is Kind]
            signature = Signature(key[0], sibling.args, sibling.kwargs, kinds, sibling.state, sibling.site)
            signature.plain_arguments = sibling.plain_arguments
        parameters = [value if kind.shared else None for kind, value in zip(signature.operands, known, strict=True)]
        may_draw = sibling is None or sibling.is_random
        watch = randomness_kept(signature.operands) if may_draw else nullcontext(lambda: False)
        with torch._C.DisableTorchFunction(), watch as drew_numbers:
            operands = self._try(signature, parameters, drew_numbers)
            if operands is not None:
                self._choose_runner(signature, operands)
        if signature.runner is None:
            signature.only_output = None
        elif signature.only_output is not None:
            self.quick[key] = signature
        if signature.runner is not None and all(kind.numel for kind in signature.outputs):
            self._siblings[pattern] = signature
        self.signatures[key] = signature
        return signature

    def _try(self, signature: Signature, parameters: list[Any], drew_numbers: Callable[[], bool]) -> list[Any] | None:
        """Notes what the call returns. If it can be recorded, gives the operands on which it worked."""
        signature.reason = "needs real values"
        for integer in (0, 1):  # 0 is a valid index, and 1 a valid divisor
            pairs = zip(signature.operands, parameters, strict=True)
            operands = [made_up(kind, integer) if value is None else value for kind, value in pairs]
            versions = _versions(operands)
            try:
                result = signature.call(operands)
            except Exception:
                continue
            signature.is_random = drew_numbers()
            if _versions(operands) != versions:
                signature.reason = "changes an argument"
                return None
            return operands if self._note_outputs(signature, operands, result) else None
        return None

    def _note_outputs(self, signature: Signature, operands: list[Any], result: Any) -> bool:
        outputs, structure = separate_outputs(result)
        if not outputs or any(type(output) is not Tensor or output.layout != torch.strided for output in outputs):
            signature.reason = "gives no plain tensor"
            return False
        tensors = [(index, operand) for index, operand in enumerate(operands) if isinstance(operand, Tensor)]
        bases = {index for output in outputs for index, operand in tensors if shares_memory(operand, output)}
        if len(bases) > 1:
            signature.reason = "takes views of several tensors"
            return False
        if bases:
            signature.view_of = bases.pop()
            signature.is_identity = result is operands[signature.view_of] and signature.name != "contiguous"
        same_for_all = all(kind.shared for kind in signature.operands) and not signature.is_random
        kinds = [
            self.kind_of(output, (signature, index) if same_for_all and output.is_floating_point() else None)
            for index, output in enumerate(outputs)
        ]
        signature.set_outputs(kinds, structure)
        return True

    def _choose_runner(self, signature: Signature, operands: list[Any]) -> None:
        rule, key = choose_rule(signature)
        if isinstance(rule, Mapped | Once) and not (isinstance(rule, Once) and has_rule(signature)):
            trial = (signature.function, key, tuple(kind.dtype for kind in signature.operands))
            if trial not in self._vectorizes:
                self._vectorizes[trial] = _vectorizes(signature, operands)
            if not self._vectorizes[trial]:
                signature.reason = "has no batched form, or its shape depends on values"
                return
        has_weights = any(kind.shared for kind in signature.operands)
        # Calls with the same weights are worth joining across source lines. Cheap ones stay apart, for then each group
        # takes the last one's output as it is.
        place = None if has_weights or signature.site is None else (id(signature.site.code), signature.site.instruction)
        types = frozenset((kind.dtype, kind.device, kind.shared, kind.is_number) for kind in signature.operands)
        operand_types = types if rule.is_variadic else type_key(signature.operands)
        signature.runner = rule
        signature.group_key = (rule, signature.function, place, signature.state, operand_types, key)


def type_key(kinds: Sequence[Kind]) -> Hashable:
    return tuple((kind.dtype, kind.device, kind.shared, kind.is_number) for kind in kinds)


def made_up(kind: Kind, integer: int = 0) -> Any:
    if kind.is_number:
        return 0 if kind is INT else 1.0
    value = 1 if kind.dtype.is_floating_point else integer
    return torch.full(kind.shape, value, dtype=kind.dtype, device=kind.device, requires_grad=kind.requires_grad)


def separate_outputs(result: Any) -> tuple[list[Any], Any]:
    """The leaves of a result other than None, and the result with a Slot in place of each."""
    outputs: list[Any] = []

    def take(leaf: Any) -> Slot | None:
        if leaf is None:
            return None
        outputs.append(leaf)
        return Slot(len(outputs) - 1)

    return outputs, map_leaves(take, result)


@contextmanager
def randomness_kept(kinds: Sequence[Kind]) -> Iterator[Callable[[], bool]]:
    """Undoes all draws of random numbers. Gives a function that says whether there have been any."""
    generators = [torch.default_generator]
    generators += {torch.cuda.default_generators[kind.device.index] for kind in kinds if kind.device.type == "cuda"}
    states = [(generator, generator.get_state()) for generator in generators]
    try:
        yield lambda: any(generator.get_state().numpy().tobytes() != old.numpy().tobytes() for generator, old in states)
    finally:
        for generator, state in states:
            generator.set_state(state)


def parse_key(key: tuple[Any, ...], frame: FrameType) -> Signature:
    tokens = list(reversed(key[_KEY_HEAD:]))
    kinds: list[Kind] = []

    def parse() -> Any:
        token = tokens.pop()
        if type(token) is Kind:
            kinds.append(token)
            return Slot(len(kinds) - 1)
        if token is list or token is tuple:
            return token([parse() for _ in range(tokens.pop())])
        return slice(parse(), parse(), parse()) if token is slice else tokens.pop()

    args, kwargs = [], {}
    while tokens:
        if type(tokens[-1]) is str:
            name = tokens.pop()
            kwargs[name] = parse()
        else:
            args.append(parse())
    return Signature(key[0], tuple(args), kwargs, kinds, key[3], Site(frame.f_code, frame.f_lasti, frame.f_lineno))


def _versions(operands: list[Any]) -> list[int]:
    return [operand._version for operand in operands if isinstance(operand, Tensor) and not operand.is_inference()]


def _vectorizes(signature: Signature, operands: list[Any]) -> bool:
    """vmap refuses what asks for a value or has a shape that depends on one, so this proves the shapes fixed."""
    if any(kind.is_number for kind in signature.operands):
        return False
    all_shared = all(kind.shared for kind in signature.operands)
    batched = [all_shared or not kind.shared for kind in signature.operands]
    pairs = [operand.expand(2, *operand.shape) if b else operand for operand, b in zip(operands, batched, strict=True)]
    # The fallback is a loop. It gains nothing, and with integer operands would accept shapes that depend on values.
    had_fallback = torch._C._functorch._is_vmap_fallback_enabled()  # type: ignore[attr-defined]
    torch._C._functorch._set_vmap_fallback_enabled(all_shared)  # type: ignore[attr-defined]
    try:
        with warnings.catch_warnings(action="ignore"):
            outputs = vectorized(signature.call, pairs, batched, 2)
    except Exception:
        return False
    finally:
        torch._C._functorch._set_vmap_fallback_enabled(had_fallback)  # type: ignore[attr-defined]
    return [output.shape[1:] for output in outputs] == [kind.shape for kind in signature.outputs]
