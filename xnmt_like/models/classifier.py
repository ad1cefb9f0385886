"""Models that give a text one label."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xnmt_like.autobatch import Ragged
from xnmt_like.config import DefaultComponent, register
from xnmt_like.data.corpus import Corpus, Pair
from xnmt_like.data.labelled import LabelledText, TableReader
from xnmt_like.data.reader import Reader
from xnmt_like.files.errors import InputError, OptionError
from xnmt_like.models.base import Loss, Model, evaluation_mode
from xnmt_like.models.inference import IndependentOutputInference, Inference
from xnmt_like.nn.batches import as_ids, as_ragged_ids, can_batch
from xnmt_like.nn.embedders import Embedder, SimpleWordEmbedder
from xnmt_like.nn.scorers import Scorer, Softmax
from xnmt_like.nn.sizes import require_size, require_vocab, size_of
from xnmt_like.nn.transducers import BiLSTMSeqTransducer, SeqTransducer
from xnmt_like.nn.transforms import NonLinear, Transform

_BATCH = 64


class Classifier(Model):
    """The base class of classifiers. Define `labels` and `batch_logits`, besides `forward`."""

    @property
    def labels(self) -> Sequence[str]:
        """The names of the classes, in the order of the logits."""
        raise NotImplementedError(f"{type(self).__name__} must define labels.")

    def batch_logits(self, sources: Sequence[Any]) -> Tensor:
        """(sources, classes), for items of `src_reader`."""
        raise NotImplementedError(f"{type(self).__name__} must define batch_logits(sources).")

    def class_logits(self, texts: Sequence[str]) -> Tensor:
        """(texts, classes) in float32, for raw texts, empty ones too, without dropout or gradients."""
        if isinstance(texts, str):
            raise TypeError("class_logits takes a list of texts, not one string.")
        sources = [self.src_reader.parse(text) for text in texts]
        order = np.argsort(self.src_reader.lengths(sources), kind="stable").tolist()
        logits = torch.empty(len(texts), len(self.labels), dtype=torch.float32, device=self.device)
        with evaluation_mode(self):
            for start in range(0, len(order), _BATCH):
                batch = order[start : start + _BATCH]
                logits[batch] = self.batch_logits([sources[index] for index in batch]).float()
        return logits

    def generate(self, source: Any) -> str:
        return self.labels[int(self.batch_logits([source]).argmax())]

    def generate_batch(self, sources: Sequence[Any]) -> list[str]:
        labels = self.labels
        return [labels[best] for best in self.batch_logits(sources).argmax(-1).tolist()]

    def reference(self, source: Any) -> str:
        if not isinstance(source, LabelledText) or source.label is None:
            raise OptionError("ref_file", "A ref_file is needed: only the rows of a !TableReader hold their labels.")
        return self.labels[source.label]


def source_and_label(example: Any) -> tuple[Any, int | None]:
    """A classifier's example is a pair, a row of a table, or a source alone."""
    if isinstance(example, Pair):
        return example.src, example.trg
    return example, example.label if isinstance(example, LabelledText) else None


class Encoded(NamedTuple):
    """What a `SequenceClassifier` makes of a text. For a batch, the first two are `Ragged`."""

    embedded: Any  # (length, emb_dim)
    states: Any  # (length, hidden_dim)
    vector: Tensor  # (1, size), or (batch, size): what the scorer reads


@register
class SequenceClassifier(Classifier):
    """Embeds and encodes a text, and scores the top layer's final state after `transform`.

    Args:
        src_reader: A !TableReader with a `vocab`, whose rows hold their labels, or a !PlainTextReader.
        trg_reader: With a !PlainTextReader, the !IDReader of the labels. The scorer then needs `vocab_size`.
        src_embedder: Embeds the words.
        encoder: Reads the embeddings.
        transform: Is applied to the encoder's final state.
        scorer: Gives the distribution over classes, and the loss.
        inference: How the output is made.
    """

    shared_options: ClassVar = (
        ("src_embedder.emb_dim", "encoder.input_dim"),
        ("encoder.hidden_dim", "transform.input_dim"),
        ("transform.output_dim", "scorer.input_dim"),
    )
    linked_options: ClassVar = {"src_embedder.src_reader": "src_reader", "scorer.vocab": "src_reader.label_vocab"}

    def __init__(
        self,
        *,
        src_reader: Reader[Any],
        trg_reader: Reader[Any] | None = None,
        src_embedder: Annotated[Embedder | None, DefaultComponent(SimpleWordEmbedder)] = None,
        encoder: Annotated[SeqTransducer | None, DefaultComponent(BiLSTMSeqTransducer)] = None,
        transform: Annotated[Transform | None, DefaultComponent(NonLinear)] = None,
        scorer: Annotated[Scorer | None, DefaultComponent(Softmax)] = None,
        inference: Annotated[Inference | None, DefaultComponent(IndependentOutputInference)] = None,
    ) -> None:
        super().__init__()
        _check_readers(src_reader, trg_reader)
        self.src_reader, self.trg_reader = src_reader, trg_reader
        self.src_embedder = src_embedder or SimpleWordEmbedder(src_reader=src_reader)
        self.encoder = encoder or BiLSTMSeqTransducer(input_dim=self.src_embedder.emb_dim)
        self.transform = transform or NonLinear(
            input_dim=self.encoder.hidden_dim, output_dim=size_of(scorer, "input_dim") or self.encoder.hidden_dim
        )
        self.scorer = scorer or Softmax(input_dim=self.transform.output_dim, vocab=size_of(src_reader, "label_vocab"))
        self.inference = inference or IndependentOutputInference()
        self._check_sizes()

    @property
    def labels(self) -> Sequence[str]:
        if isinstance(self.src_reader, TableReader):
            return self.src_reader.labels
        return [str(label) for label in range(size_of(self.scorer, "vocab_size"))]

    def ids(self, source: Any) -> np.ndarray:
        return self.src_reader.ids(source) if isinstance(self.src_reader, TableReader) else source

    def encode(self, source: Any) -> Encoded:
        embedded = self.src_embedder(as_ids(self.ids(source), self.device))
        states, final, _ = self.encoder(embedded)
        return Encoded(embedded, states, self.transform(final[-1:]))

    def encode_batch(self, sources: Sequence[Any]) -> Encoded:
        embedded = self.src_embedder.run_batch(as_ragged_ids([self.ids(source) for source in sources], self.device))
        states, final, _ = self.encoder.run_batch(embedded)
        return Encoded(embedded, states, self.transform.run_batch(_one_row_each(final[:, -1])).data)

    def forward(self, example: Any) -> Tensor:
        source, label = source_and_label(example)
        return self.scorer(self.encode(source).vector, as_ids([label], self.device))

    def batch_loss(self, examples: Sequence[Any]) -> Loss:
        if not can_batch(self, "batch_loss"):
            return super().batch_loss(examples)
        sources, labels = zip(*map(source_and_label, examples), strict=True)
        return self.label_losses(self.encode_batch(sources).vector, as_ids(labels, self.device)).sum()

    def label_losses(self, vectors: Tensor, labels: Tensor) -> Tensor:
        """(batch, size), (batch,) -> (batch,)"""
        return self.scorer.run_batch(_one_row_each(vectors), _one_row_each(labels))

    def batch_logits(self, sources: Sequence[Any]) -> Tensor:
        return self.scorer.logits(self.encode_batch(sources).vector)

    def check_example(self, example: Any) -> None:
        (_, label), classes = source_and_label(example), size_of(self.scorer, "vocab_size")
        if label is not None and classes is not None and label >= classes:
            raise ValueError(f"the label is {label}, but the scorer has the classes 0 to {classes - 1}.")

    def read_corpus(self, src_file: Any, trg_file: Any = None) -> Corpus:
        corpus = super().read_corpus(src_file, trg_file)
        classes = size_of(self.scorer, "vocab_size")
        for line, label in enumerate(corpus.targets or (), start=1):
            if classes is not None and label >= classes:
                message = f"the label is {label}, but the scorer has the classes 0 to {classes - 1}. Raise vocab_size."
                raise InputError(message, trg_file, line)
        return corpus

    def _check_sizes(self) -> None:
        require_vocab("src_embedder", self.src_embedder, self.src_reader)
        labels = len(self.src_reader.labels) if isinstance(self.src_reader, TableReader) else None
        require_size("scorer.vocab_size", size_of(self.scorer, "vocab_size"), labels, "the number of labels")
        for reader, giver in (
            ("encoder.input_dim", "src_embedder.emb_dim"),
            ("transform.input_dim", "encoder.hidden_dim"),
            ("scorer.input_dim", "transform.output_dim"),
        ):
            require_size(reader, self._size(reader), self._size(giver), giver)

    def _size(self, path: str) -> int | None:
        layer, name = path.split(".")
        return size_of(getattr(self, layer), name)


def _check_readers(src_reader: Reader[Any], trg_reader: Reader[Any] | None) -> None:
    if not isinstance(src_reader, TableReader):
        if trg_reader is None:
            raise OptionError("trg_reader", "The labels need `trg_reader: !IDReader {}`, or a !TableReader's column.")
    elif src_reader.vocab is None:
        raise OptionError("src_reader", "This model looks words up: give its reader `vocab: !Vocab {}`.")
    elif trg_reader is not None:
        raise OptionError("trg_reader", "A !TableReader reads the labels too. Remove trg_reader.")


def _one_row_each(rows: Tensor) -> Ragged:
    return Ragged(rows, [1] * len(rows))
