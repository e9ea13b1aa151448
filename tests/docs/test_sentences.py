"""The recipe for sentences, run as it is written, and the scores that the docs state."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from tests.docs.test_examples import list_runnable_examples, run_shell
from tests.support.examples import PATH
from tests.support.service import build_environment
from tests.support.shared import ROOT

PAGE = (ROOT / "docs" / "sentences.md").read_text(encoding="utf-8")
BENCHMARKS = (ROOT / "docs" / "performance.md").read_text(encoding="utf-8")
SCORES_SECTION = BENCHMARKS.partition("## Sentence topics")[2].partition("\n## ")[0]


def require_model(program):
    for name in ("onnxruntime", "tokenizers", "huggingface_hub"):
        module = pytest.importorskip(name, reason=f"needs {name}, from the extra `benchmark`")
    model = re.search(r'MODEL = "(.+)"', program)[1]
    try:
        for file in re.findall(r'hf_hub_download\(MODEL, "(.+?)"', program):
            module.hf_hub_download(model, file)
    except OSError as error:
        pytest.skip(f"{model} could not be downloaded: {error}")


def read_documented_scores(method):
    """The count of clusters and the two scores in that row of the benchmarks' table."""
    (row,) = (
        line for line in SCORES_SECTION.splitlines() if line.startswith("|") and method in line
    )
    return [float(cell) for cell in row.split("|")[2:5]]


def compute_scores(intents, labels):
    agreements = adjusted_rand_score, normalized_mutual_info_score
    return [len(set(labels)), *(score(intents, labels) for score in agreements)]


@pytest.mark.long
def test_the_recipe_runs_and_scores_as_stated(shared, service, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("page.md").write_text(re.sub("<!-- not run: .+ -->\n", "", PAGE), encoding="utf-8")
    program, *steps = list_runnable_examples(Path("page.md"), service.url)
    require_model(program.code)
    Path("embed.py").write_text(program.code)
    shutil.copy(shared / "data" / "text" / "banking77.csv", "messages.csv")
    variables = build_environment(url=service.url) | {"PATH": PATH}
    for step in steps:
        if step.language == "python":
            exec(step.code, {})
            step.assert_output(capsys.readouterr().out)
        else:
            step.assert_output(run_shell(step.code, variables))
    assert all(Path(name).stat().st_size for name in ("topics.png", "themes.png", "grown.model"))

    table = pd.read_parquet("messages.parquet")
    scores = {"The recipe": compute_scores(table["class"], pd.read_csv("topics.csv")["cluster"])}
    command = "exemplar cluster messages.parquet --columns vector --metric cosine -o auto.csv"
    for method, options in ("without `-k`", ""), ("--variant auto", "--variant auto -k 77"):
        run_shell(f"{command} --output-columns text {options}", variables)
        scores[method] = compute_scores(table["class"], pd.read_csv("auto.csv")["cluster"])
    vectors = np.stack(table["vector"])
    runs = (KMeans(77, random_state=seed).fit_predict(vectors) for seed in range(10))
    scores["KMeans"] = np.mean(
        [compute_scores(table["class"], labels) for labels in runs], axis=0
    ).tolist()
    for method, measured in scores.items():
        assert measured == pytest.approx(read_documented_scores(method), rel=0.03), method
