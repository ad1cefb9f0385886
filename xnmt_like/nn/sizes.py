"""Finding the sizes of layers, and checking that they fit together."""

from collections.abc import Iterable
from typing import Any

from xnmt_like.data.reader import Reader
from xnmt_like.data.vocab import Vocab
from xnmt_like.files.errors import OptionError


def size_of(layer: object, name: str) -> Any:
    """A size that the layer states as an attribute. A user's layer need not state any: then it is None."""
    return getattr(layer, name, None)


def require_size(option: str, size: int | None, needed: int | None, source: str) -> None:
    """Refuses `option` if its size differs from the one that `source` has. An unknown size passes."""
    if size is not None and needed is not None and size != needed:
        raise OptionError(option, f"{option} is {size}, but {source} is {needed}. Make them equal.")


def require_shared_sizes(model: object, pairs: Iterable[tuple[str, str]]) -> None:
    """Each pair names a size that one of the model's layers gives, and one that another takes, as `layer.size`."""

    def size_at(path: str) -> Any:
        layer, name = path.split(".")
        return size_of(getattr(model, layer), name)

    for giver, taker in pairs:
        require_size(taker, size_at(taker), size_at(giver), giver)


def size_per_direction(option: str, size: int) -> int:
    if size % 2:
        raise OptionError(option, f"{option} is {size}, but must be even: each direction has half.")
    return size // 2


def require_vocab(option: str, layer: object, reader: Reader[Any]) -> None:
    """Refuses a layer that has fewer words than the reader can give it."""
    size, vocab = size_of(layer, "vocab_size"), size_of(reader, "vocab")
    if size is not None and vocab is not None and size < len(vocab):
        raise OptionError(
            option, f"{option} has {size} words, but its reader has {len(vocab)}. Give it the reader's vocabulary."
        )


def find_vocab_size(vocab_size: int | None, vocab: Vocab | None, reader: Reader[Any] | None) -> int:
    """The size that the first of these gives."""
    if vocab_size is not None:
        return vocab_size
    if vocab is None:
        vocab = size_of(reader, "vocab")
    if vocab is None:
        raise OptionError("vocab_size", "The number of words is unknown. Give vocab_size, vocab or a reader with one.")
    return len(vocab)
