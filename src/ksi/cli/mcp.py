"""`ksi mcp`: serves lessons over standard input and output."""

from argparse import ArgumentParser, Namespace

from ksi.cli.parser import add_experiment_flags
from ksi.errors import MissingExtraError
from ksi.text import USUAL_CONTEXT_TOKENS


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment_flags(parser)
    help = "give lessons with their quotations, which may hold the data of your tasks"
    parser.add_argument("--evidence", action="store_true", help=help)


def execute(args: Namespace) -> int:
    from ksi.report.knowledge import load_knowledge

    try:
        from ksi.report.mcp_server import server_for
    except ImportError as error:  # Also if `mcp` is installed, but older than the extra's.
        raise MissingExtraError.needed_by("ksi mcp", "mcp") from error

    knowledge = load_knowledge(
        args.knowledge_db_path,
        experiment=args.experiment_name,
        context_tokens=USUAL_CONTEXT_TOKENS,  # The client's model is not the one that ran.
        evidence=args.evidence,
    )
    server_for(knowledge).run("stdio")
    return 0
