"""Search by meaning with all-MiniLM-L6-v2, served by llama.cpp."""

import json
import os
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]

# Each fact, and a question for it that shares none of its nouns, verbs or adjectives.
PARAPHRASES = {
    "My puppy chewed through the sofa.": "Which pet damaged some furniture?",
    "I cannot eat peanuts or shellfish.": "any food allergies",
    "We fly to Lisbon in June.": "summer trip abroad, by plane",
    "Her salary went up by ten percent.": "got a pay raise",
    "The laptop will not switch on.": "computer is dead",
    "He plays the cello in an orchestra.": "Who is a classical musician?",
    "It poured all weekend.": "rainy weather on Saturday and Sunday",
    "I run five kilometres each morning.": "daily exercise habits",
}

GRAPH = """
start = "a"
state = { facts = "replace", questions = "replace", namespace = "replace", found = "replace" }
nodes.a = { run = "nodes.js#a", allow.memory = ["users/{context.user}"] }
models.embeddings = { url = "${EMBEDDING_URL}", model = "${EMBEDDING_NAME}" }
memory.index = { model = "embeddings", fields = ["text"], dims = 384 }
"""

NODES = """
export function a({ namespace, facts, questions }, ctx) {
  for (const text of facts) ctx.memory.put(namespace, text, { text });
  return { found: questions.map((query) => ctx.memory.search(namespace, { query })) };
}
"""


@pytest.fixture
def run(embedding_server, tmp_path):
    environment = os.environ | {
        "EMBEDDING_URL": embedding_server,
        "EMBEDDING_NAME": "all-MiniLM-L6-v2",
        "MODEL_URL": "",
    }

    def run(graph, input, **context):
        arguments = ["--store", tmp_path / "store.db", "--input", json.dumps(input), "--context", json.dumps(context)]
        command = [os.environ["OSIER_BIN"], "run", graph, "--json", *arguments]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False).stdout)

    return run


def test_a_search_finds_paraphrases_and_only_within_the_grant(run, tmp_path):
    (tmp_path / "graph.toml").write_text(GRAPH)
    (tmp_path / "nodes.js").write_text(NODES)
    facts, questions = list(PARAPHRASES), list(PARAPHRASES.values())

    # Another user's values match each question word for word.
    other = run(tmp_path, {"namespace": "users/adam", "facts": questions, "questions": questions}, user="adam")
    assert [results[0]["score"] for results in other["state"]["found"]] == pytest.approx([1] * len(facts), abs=1e-3)

    found = run(tmp_path, {"namespace": "users/ada", "facts": facts, "questions": questions}, user="ada")["state"]
    assert [results[0]["key"] for results in found["found"]] == facts
    assert {item["namespace"] for results in found["found"] for item in results} == {"users/ada"}

    wider = run(tmp_path, {"namespace": "users", "facts": [], "questions": questions}, user="ada")
    assert wider["error"]["kind"] == "denied"


@pytest.mark.parametrize(
    ("review", "article"),
    [
        ("Looks lovely, but the lid cracked after two days.", "damaged"),
        ("Terrible. My bank statement shows I paid for this two times.", "wrong-charge"),
        ("Awful, it runs out of juice within an hour of unplugging it.", "battery"),
    ],
)
def test_the_reviews_example_retrieves_by_meaning(run, review, article):
    state = run(REPOSITORY / "examples/reviews", {"review": review})["state"]
    assert 0 < state["retrieved"][0]["score"] <= 1
    assert article in [hit["id"] for hit in state["retrieved"][:2]]
