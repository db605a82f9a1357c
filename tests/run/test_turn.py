from tests.support.model import calls, says


def test_a_turn_runs_a_tool_and_prints_the_reply(program, model):
    program.write("note.txt", "the word is plinth\n")
    model.script(calls("read_file", file_path="note.txt"), says("It is plinth."))

    result = program("run", "-y", "What is the word?")

    assert (result.returncode, result.stdout) == (0, "It is plinth.\n")
    assert model.requests[0].user_texts == ["What is the word?"]
    assert model.requests[1].results == ["1\tthe word is plinth"]


def test_a_turn_uses_one_connection_and_never_changes_its_preamble(agent, model):
    results = agent.results(*(calls("bash", command=f"echo {n}") for n in range(5)))

    assert results == list("01234")
    assert model.connections == 1
    assert len({str((r.body["system"], r.body["tools"])) for r in model.requests}) == 1


def test_the_first_request_is_small_with_every_tool_offered(agent, model):
    agent.results()

    assert len(model.requests[0].tools) == 12
    assert len(model.requests[0].raw) <= 8000
