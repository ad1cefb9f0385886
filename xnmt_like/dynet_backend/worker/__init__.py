"""The child process: the models' training losses as DyNet expressions, and DyNet's trainers."""
