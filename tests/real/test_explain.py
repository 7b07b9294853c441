"""`explain` on faults that were planted in transformers. tests/explain has the whole set."""

import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[1] / "explain"


def test_faults_in_a_real_model_are_named_and_one_outside_the_list_is_not(project):
    cases = ["rope-base", "layer", "weights-quantised", "honest", "scaled-mlps"]
    project.run(sys.executable, SCRIPTS / "plant.py", "cases", *(f"pythia.f32.{case}" for case in cases))
    labels = sorted((project.root / "cases").glob("*.json"))
    table = project.run(sys.executable, SCRIPTS / "score.py", project.binary, *labels).stdout
    assert "3 named first, reproduces" in table
