"""One module a subcommand, named after it (``dbtex_score`` is ``dbtex-score``, ``import_`` is ``import``).

A module has a docstring (the help), ``add_arguments(parser)`` and ``run(args) -> int`` (the exit status).
It imports the library inside ``run``, so that ``--help`` answers at once.
"""
