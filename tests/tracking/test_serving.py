"""A registered model as others meet it: over HTTP, through pyfunc, and where gbmtune is not installed."""

import json
import os
import subprocess
import sys
import sysconfig
from datetime import date, timedelta
from importlib.metadata import distribution
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import mlflow.pyfunc
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from mlflow.exceptions import MlflowException
from mlflow.models import Model as MlflowModel
from mlflow.models.utils import _enforce_schema
from mlflow.pyfunc.scoring_server import invocations
from packaging.requirements import Requirement

from tests.helpers import free_port, houses, tune, wait_until

USUAL = {"area": 80.5, "age": 12, "town": "b", "zip": "00501", "sold": "2024-03-05", "garden": True, "opens": "09:30"}
ROWS = [
    USUAL,
    dict.fromkeys(USUAL),
    USUAL | {"town": "unseen", "age": None, "sold": "2031-12-31T23:00:00+02:00", "garden": False},
    USUAL | {"area": "NA", "age": "7", "garden": "no", "zip": "00502", "sold": "5 March 2024"},
]


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """A tuned classifier, and the folder of its registered model."""
    random = np.random.default_rng(0)
    table = houses().drop("noise")
    table = table.with_columns(
        zip=pl.Series(random.choice(["00501", "00502", "10001"], 400)),
        sold=pl.Series([date(2024, 1, 1) + timedelta(days=int(days)) for days in random.integers(0, 300, 400)]),
        garden=pl.Series(random.random(400) < 0.5),
        opens=pl.Series([f"{hour:02}:30" for hour in random.integers(6, 12, 400)]),
    )
    worth = pl.col("price") + 150 * (pl.col("garden").cast(int) + (pl.col("zip") == "00501")) + pl.col("sold").dt.day()
    table = table.with_columns(price=pl.when(worth > 450).then(pl.lit("yes")).otherwise(pl.lit("no")))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home := tmp_path_factory.mktemp("shipped"))
        model = tune(table, trials=2, metric="f1").model
        folders = (path.parent for path in home.rglob("python_env.yaml"))  # of `scored` and of `best`
        yield model, next(each for each in folders if (each / "model.gbm").read_bytes() == model.to_bytes()), table


def answers(model, rows):
    return [
        {"prediction": label, "probability_no": no, "probability_yes": yes}
        for label, (no, yes) in zip(model.predict(rows), model.predict_proba(rows), strict=True)
    ]


@pytest.fixture(scope="module")
def post(shipped):
    address = f"http://127.0.0.1:{(port := free_port())}"
    opener = build_opener(ProxyHandler({}))

    def post(body, kind="application/json"):
        body = body if isinstance(body, str) else json.dumps(body)
        with opener.open(Request(f"{address}/invocations", body.encode(), {"Content-Type": kind})) as response:
            return json.load(response)["predictions"]

    def is_up():
        assert server.poll() is None, "the server has ended"
        try:
            return opener.open(f"{address}/ping").close() is None
        except OSError:
            return False

    line = ["mlflow", "models", "serve", "-m", "models:/houses@best", "--env-manager", "local", "-p", str(port)]
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])  # MLflow starts uvicorn by name
    server = psutil.Popen([sys.executable, "-m", *line, "-h", "127.0.0.1"], env=os.environ | {"PATH": path})
    try:
        wait_until(is_up)
        yield post
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()


def test_http_gives_the_predictions_of_this_process(shipped, post):
    expected = answers(shipped[0], ROWS)
    assert {answer["prediction"] for answer in expected} == {"yes", "no"}
    for body in [
        {"dataframe_records": ROWS},
        {"dataframe_records": [dict(reversed(row.items())) | {"id": 7} for row in ROWS]},
        {"dataframe_split": {"columns": [*USUAL], "data": [[*row.values()] for row in ROWS]}},
        {"instances": ROWS},
        {"inputs": ROWS},
        {"inputs": {name: [row[name] for row in ROWS] for name in USUAL}},
    ]:
        assert post(body) == expected
    for row, answer in zip(ROWS, expected, strict=True):
        for form in ("dataframe_records", "instances", "inputs"):
            assert post({form: [row]}) == [answer]
    assert post(pd.DataFrame([USUAL]).to_csv(index=False), "text/csv") == expected[:1]


def test_http_names_a_missing_column(post):
    with pytest.raises(HTTPError) as refusal:
        post({"dataframe_records": [{name: USUAL[name] for name in USUAL if name != "town"}]})
    with refusal.value as response:
        assert response.code == 400
        assert "no column 'town'" in json.load(response)["message"]


def test_the_signature_and_example_show_what_to_send(shipped, post):
    model, folder, table = shipped
    description = MlflowModel.load(folder)
    assert description.signature.inputs.input_names() == [*USUAL]
    assert description.signature.outputs.input_names() == ["prediction", "probability_no", "probability_yes"]
    assert description.metadata["columns"]["sold"] == "date"
    request = (folder / "serving_input_example.json").read_text()
    (example,) = json.loads(request)["dataframe_records"]
    assert [type(value) for value in example.values()] == [type(value) for value in USUAL.values()]
    assert post(request) == answers(model, [example]) == answers(model, description.load_input_example(str(folder)))
    # Hosts that check the signature themselves pass ordinary rows too.
    for rows in (pd.DataFrame(ROWS), table.to_pandas()):
        assert answers(model, _enforce_schema(rows, description.signature.inputs)) == answers(model, rows)


def test_pyfunc_takes_any_frame_and_other_models_keep_their_checks(shipped):
    model, folder, table = shipped
    served, frame = mlflow.pyfunc.load_model(str(folder)), table.to_pandas().astype({"town": "category"})
    for rows in (table, frame, table.to_dicts()):
        assert served.predict(rows).to_dict("records") == answers(model, table)
    assert served.predict(frame[5:8]).index.tolist() == [5, 6, 7]
    with pytest.raises(MlflowException, match="Expected input to be DataFrame"):
        mlflow.pyfunc._enforce_schema(table, served.metadata.get_input_schema(), "mlflow.sklearn")


def needed(requirements):
    """The installed distributions that these requirements bring, by name."""
    found, waiting = {}, [*map(Requirement, requirements)]
    while waiting:
        wanted = waiting.pop()
        if (not wanted.marker or wanted.marker.evaluate()) and wanted.name not in found:
            found[wanted.name] = distribution(wanted.name)
            waiting += map(Requirement, found[wanted.name].requires or ())
    return found


def test_the_model_serves_from_its_own_folder_and_requirements_alone(shipped, tmp_path):
    model, folder, _ = shipped
    for name in ("requirements.txt", "conda.yaml", "python_env.yaml"):
        assert "gbmtune" not in (folder / name).read_text()
    # An environment of links to what the requirements would install, and to nothing else.
    (libraries := tmp_path / "libraries").mkdir()
    installed = needed((folder / "requirements.txt").read_text().split())
    assert installed.keys().isdisjoint(["mlflow", "optuna", "scikit-learn", "scipy", "matplotlib", "sqlalchemy"])
    for name in {file.parts[0] for each in installed.values() for file in each.files} - {"..", "__pycache__"}:
        (libraries / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
    script = (
        "import json, sys, mlflow.pyfunc\n"
        "from mlflow.pyfunc.scoring_server import invocations\n"
        "served, body = mlflow.pyfunc.load_model(sys.argv[1]), sys.argv[2]\n"
        "answer = invocations(body, 'application/json', served, served.metadata.get_input_schema()).response\n"
        "print(json.dumps([sys.modules['gbmtune'].__file__, json.loads(answer)['predictions']]))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-S", "-c", script, folder, json.dumps({"dataframe_records": ROWS})],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(libraries), "XDG_CACHE_HOME": str(tmp_path)},
    )
    source, answered = json.loads(printed)
    assert Path(source).is_relative_to(folder)
    assert answered == answers(model, ROWS)


def test_a_saved_file_loads_without_mlflow_or_optuna(shipped, tmp_path):
    shipped[0].save(path := tmp_path / "houses.gbm")
    script = (
        "import json, sys, gbmtune\n"
        "labels = gbmtune.load_model(sys.argv[1]).predict(json.loads(sys.argv[2])).tolist()\n"
        "print(json.dumps([labels, sorted({'mlflow', 'optuna'} & set(sys.modules))]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path, json.dumps(ROWS)])
    assert json.loads(printed) == [shipped[0].predict(ROWS).tolist(), []]


def test_a_regression_answers_with_plain_numbers(shipped):
    result = tune(trials=1, study="prices")
    served, rows = mlflow.pyfunc.load_model(result.model_uri), [USUAL | {"noise": None}]
    body = json.dumps({"dataframe_records": rows})
    answer = invocations(body, "application/json", served, served.metadata.get_input_schema()).response
    assert json.loads(answer) == {"predictions": result.model.predict(rows).tolist()}
