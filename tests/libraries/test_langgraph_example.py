"""examples/langgraph, used as its README says."""

import shutil
import subprocess
import sys

from harness import ROOT, done


def test_the_example_posts_its_hold_once(project):
    shutil.copytree(ROOT / "examples/langgraph", project.folder, dirs_exist_ok=True)
    command = [sys.executable, project.folder / "payments.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as payments:
        try:
            project.write(".env", f"PAYMENTS_URL={payments.stdout.readline().split()[-1]}")
            project.osier("init", thread=None)
            assert project.run({"items": ["cup"]}, thread="denied")["error"]["kind"] == "denied"

            graph = (project.folder / "graph.toml").read_text()
            project.write("graph.toml", graph.replace("allow.http = [", 'allow.http = ["${PAYMENTS_URL}",'))
            [question] = project.run({"items": ["kettle", "cup"]})["interrupts"]
            assert question["value"] == "Hold 1 is for 35. Ship the order?"
            assert done(project.resume(True))["status"] == "shipped 2 items"
        finally:
            payments.kill()
        assert payments.stdout.read() == 'held {"id": 1, "amount": 35}\n'
