"""Serves one engine: `python -m xnmt_like.dynet_backend.worker MEGABYTES AUTOBATCH`."""

import os
import signal
import sys
from contextlib import suppress

import dynet_config

from xnmt_like.dynet_backend.messages import receive, send

# Of the autobatcher's strategies, this is the faster for both models. Under the default, by agenda, each sentence's
# attention splits the groups of the steps after it.
_BY_DEPTH = 2


def main(megabytes: int, autobatch: int) -> None:
    # A job scheduler signals every process. The parent needs this one to finish the update and hand over the weights.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what DyNet prints must not get among the replies

    # The pools are for values, gradients, parameters and scratch work. The last two grow by themselves.
    half = max(1, megabytes // 2)
    dynet_config.set(mem=f"{half},{half},16,64", random_seed=1, autobatch=_BY_DEPTH if autobatch else 0)
    from xnmt_like.dynet_backend.worker.learner import Learner  # importing DyNet fixes its settings

    with suppress(EOFError, BrokenPipeError):  # the parent has ended
        fields, arrays = receive(sys.stdin.buffer)
        learner = Learner(arrays, **fields["arguments"])
        send(replies, {})
        while True:
            fields, arrays = receive(sys.stdin.buffer)
            arguments = fields["arguments"] | ({"arrays": arrays} if arrays else {})
            send(replies, *(getattr(learner, fields["request"])(**arguments) or [{}]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
