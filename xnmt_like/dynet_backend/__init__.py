"""Training with DyNet (Neubig et al., 2017), in a child process.

DyNet takes its settings once per process and may abort, so each experiment starts a `worker` of its own. That package
alone imports DyNet. It imports neither torch nor anything of ours but `messages`, so this file must import nothing.
"""
