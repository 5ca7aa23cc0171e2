"""`ksi mcp`: serves lessons over standard input and output."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from ksi.cli.parser import add_experiment_flags
from ksi.errors import MissingExtraError
from ksi.text import USUAL_CONTEXT_TOKENS


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)


def execute(args: Namespace) -> int:
    if find_spec("mcp") is None:
        raise MissingExtraError.needed_by("ksi mcp", "mcp")
    from ksi.report.knowledge import load_knowledge
    from ksi.report.mcp_server import server_for

    knowledge = load_knowledge(
        args.knowledge_db_path,
        experiment=args.experiment_name,
        context_tokens=USUAL_CONTEXT_TOKENS,  # The client's model is not the one that ran.
    )
    server_for(knowledge).run("stdio")
    return 0
