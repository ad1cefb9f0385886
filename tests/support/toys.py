"""Small components with the shape of the real ones, for testing recipes without torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol

from pydantic import Field

from xnmt_like.config import (
    Count,
    DefaultComponent,
    DefaultRef,
    Dropout,
    Incidental,
    InputFile,
    LayerDim,
    OutputFile,
    Reads,
    register,
)
from xnmt_like.files.errors import InputError, OptionError


class Toy:
    def keep(self, arguments):
        vars(self).update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})


@register
class ToyGlobal(Toy):
    def __init__(
        self,
        *,
        default_layer_dim: Count = 16,
        dropout: float = 0.3,
        log_file: Annotated[OutputFile | None, Incidental()] = None,
        placeholders: dict[str, str] | None = None,
    ):
        self.keep(locals())


@register
class ToyVocab(Toy):
    def __init__(self, *, file: InputFile | None = None, words: list[str] | None = None):
        if file and Path(file).read_text() == "bad":
            raise InputError("is no vocabulary.", file, 1)
        self.words = Path(file).read_text().split() if file else words

    def saved_options(self, folder, name):
        (folder / f"{name}.txt").write_text(" ".join(self.words or []))
        return {"file": folder / f"{name}.txt"}


@register
class ToyLayer(Toy):
    """A layer.

    Args:
        input_dim: The width
            of the input.
    """

    def __init__(
        self, input_dim: LayerDim = 4, output_dim: LayerDim = 4, dropout: Dropout = 0.0, vocab: ToyVocab | None = None
    ):
        if output_dim == 13:
            raise OptionError("output_dim", "output_dim is unlucky.")
        if input_dim == 13:
            raise ValueError("No good.")
        self.keep(locals())


@register
class ToyDeepLayer(ToyLayer):
    """Many layers.

    Args:
        depth: How many.
    """

    def __init__(self, *, depth: Count = 2, **options):
        super().__init__(**options)
        self.depth = depth


@register
class ToyStack(ToyLayer):
    shared_options: ClassVar = (("input_dim", "layers.0.input_dim"),)

    def __init__(self, *, input_dim: int, layers: "list[ToyLayer]"):
        self.keep(locals())


@register
class ToyModel(Toy):
    shared_options: ClassVar = (("encoder.output_dim", "decoder.input_dim"),)
    linked_options: ClassVar = {"encoder.vocab": "vocab"}

    def __init__(
        self,
        *,
        vocab: ToyVocab | None = None,
        encoder: Annotated[ToyLayer | None, DefaultComponent(ToyLayer)] = None,
        decoder: Annotated[ToyLayer | None, DefaultComponent(ToyLayer)] = None,
    ):
        self.vocab, self.encoder, self.decoder = vocab, encoder or ToyLayer(), decoder or ToyLayer()


@register(factory=True)
def ToyLoaded(*, width: int = 7) -> ToyModel:
    return ToyModel(vocab=ToyVocab(words=["loaded"]), encoder=ToyLayer(output_dim=width))


class Batcher(Toy):
    pass


@register
class ToyBatcher(Batcher):
    def __init__(self, *, batch_size: Count, shuffle: bool = True):
        self.keep(locals())


@register
class ToyWordBatcher(Batcher):
    def __init__(self, *, words: Count = 100, shuffle: bool = True):
        self.keep(locals())


class Stopper(Protocol):
    def should_stop(self) -> bool: ...


@register
class ToyStopper:
    def should_stop(self):
        return False


@register(name="toy_reward")
def reward(text: str, *, scale: float = 1.0) -> float:
    return scale * len(text)


@register
class ToyRegimen(Toy):
    def __init__(
        self,
        *,
        model: Annotated[ToyModel, DefaultRef("model")],
        src_file: InputFile | list[InputFile] | None = None,
        batcher: Annotated[Batcher | None, DefaultComponent(ToyBatcher, batch_size=32)] = None,
        rate: Annotated[float, Field(gt=0)] = 1,
        epochs: int | None = 1,
        method: Literal["sum", "avg", "no"] = "sum",
        betas: tuple[float, float] = (0.9, 0.99),
        label: str = "{EXP}",
        stopper: Stopper | None = None,
        reward: Callable[[str], float] | None = None,
    ):
        self.keep(locals())


@register
class ToyLazyRegimen(ToyRegimen):
    def __init__(self, *, window: Count = 8, **options):
        super().__init__(method="avg", **options)
        self.window = window

    @classmethod
    def check_options(cls, options):
        if options.get("batcher.batch_size") != 1:
            yield OptionError("batcher.batch_size", "batch_size must be 1. Use window.")


@register
class ToyTask(Toy):
    def __init__(
        self,
        *,
        metric: str = "bleu",
        hyp_file: OutputFile | None = None,
        judge: Annotated[str | None, Reads(or_name=True)] = None,
        vocab: Annotated[ToyVocab | None, DefaultRef("model.vocab")] = None,
        width: Annotated[int, DefaultRef("model.encoder.output_dim")] = 0,
        depth: Annotated[int, DefaultRef("model.encoder.depth")] = 1,
        extra=None,
        activation: Any = abs,
    ):
        self.keep(locals())


@register
class ToyExperiment(Toy):
    def __init__(
        self,
        *,
        name: str,
        exp_global: Annotated[ToyGlobal | None, DefaultComponent(ToyGlobal)] = None,
        model: ToyModel | None = None,
        train: ToyRegimen | None = None,
        evaluate: list[ToyTask] | None = None,
    ):
        self.keep(locals())
