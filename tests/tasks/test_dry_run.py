from support.model_server import ModelServer
from support.plugin_rig import write

from ksi.cli import main


def test_a_question_is_planned_as_one_call(capsys):
    path = write("questions.csv", "question,answer\n1+1,2\n2+2,4\n3+3,6\n")
    flags = ["--task-source", "table", "--tasks-path", path, "--generations", "2", "--dry-run"]
    with ModelServer() as server:
        assert main([*flags, *server.flags()]) == 0
    assert "attempt 3 6 " in " ".join(capsys.readouterr().out.split())
