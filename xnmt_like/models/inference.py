"""How a model turns sources into lines of output."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from xnmt_like.config import Count, DefaultComponent, Options, register
from xnmt_like.data.batchers import Batcher, SrcBatcher
from xnmt_like.data.corpus import Corpus
from xnmt_like.data.output import check_processors
from xnmt_like.files.errors import OptionError
from xnmt_like.models.search import BeamSearch, Hypothesis, SearchStrategy

if TYPE_CHECKING:
    from xnmt_like.models.base import Model

NO_DECODING_ATTEMPTED = "@@NO_DECODING_ATTEMPTED@@"


class Inference:
    """The base class of inferences. Define `generate`."""

    def generate(self, model: "Model", sources: Sequence[Any]) -> list[str]:
        """A line of output for each source. It is called in evaluation mode, without gradients."""
        raise NotImplementedError(f"{type(self).__name__} must define generate(model, sources).")


@register
class AutoRegressiveInference(Inference):
    """Searches for each output word by word, with a model that has `start_decoding(sources)`.

    Args:
        search_strategy: The search.
        batcher: Which sentences are searched together. It changes speed and memory, never the output.
        post_process: How the output is joined, in place of the target reader's `output_proc`.
        max_src_len: A longer source gives the line @@NO_DECODING_ATTEMPTED@@, which is not scored. `</s>` counts.
    """

    def __init__(
        self,
        *,
        search_strategy: Annotated[SearchStrategy | None, DefaultComponent(BeamSearch)] = None,
        batcher: Annotated[Batcher | None, DefaultComponent(SrcBatcher, batch_size=64)] = None,
        post_process: str | Sequence[str] = (),
        max_src_len: Count | None = None,
    ) -> None:
        for mistake in check_processors("post_process", post_process):
            raise mistake
        self.search_strategy, self.batcher = search_strategy or BeamSearch(), batcher or SrcBatcher(batch_size=64)
        self.post_process, self.max_src_len = post_process, max_src_len

    @classmethod
    def check_options(cls, options: Options) -> Iterator[OptionError]:
        return check_processors("post_process", options.get("post_process"))

    def search(self, model: Any, sources: Sequence[Any]) -> list[list[Hypothesis]]:
        """Each source's hypotheses, the best first; none for a source that is too long."""
        lengths = model.src_reader.lengths(sources)
        corpus = Corpus(sources, None, np.arange(len(sources)), lengths, np.zeros_like(lengths))
        corpus = corpus.within(max_src_len=self.max_src_len)
        found: list[list[Hypothesis]] = [[] for _ in sources]
        for window in self.batcher.windows(corpus):
            rows = corpus.rows[window].tolist()
            decoding = model.start_decoding([sources[row] for row in rows])
            for row, hypotheses in zip(rows, self.search_strategy.search(decoding, len(rows)), strict=True):
                found[row] = hypotheses
        return found

    def generate(self, model: Any, sources: Sequence[Any]) -> list[str]:
        return [
            model.trg_reader.format(hypotheses[0].tokens, self.post_process) if hypotheses else NO_DECODING_ATTEMPTED
            for hypotheses in self.search(model, sources)
        ]
