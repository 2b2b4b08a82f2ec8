"""What MLflow's own pages show of a study, from the record and in a browser."""

import json
import socket

import pytest

from gbmtune.formatting import markdown
from gbmtune.tracking import tags
from gbmtune.tracking.store import Store
from gbmtune.tracking.study_run import StudyRun
from tests.helpers import command, free_port, runs, tune


def test_a_running_study_says_how_far_it_is(store, monkeypatch):
    said, log = [], StudyRun.log
    monkeypatch.setattr("gbmtune.study.recorder._PROGRESS_SECONDS", 0)
    monkeypatch.setattr(StudyRun, "log", lambda run, **more: said.append(more.get("labels", {})) or log(run, **more))
    result = tune(trials=3, study="watched")
    phases = [labels[tags.DESCRIPTION] for labels in said if tags.DESCRIPTION in labels]
    assert any(phase.startswith("**Searching:** 2 of 3 trials, best rmse") for phase in phases)
    assert phases[-2] == f"**Fitting the final model:** 3 of 3 trials, best rmse {result.best_trial.score:.5g}"
    assert phases[-1].startswith(f"**{result.conclusion}**")


def test_single_values_are_at_step_0_and_models_know_their_versions(tuned):
    with Store.current().open() as client:
        for key in runs()[0][0].data.metrics.keys() - {"score", "trial_score", "trials"}:
            assert {point.step for point in client.get_metric_history(tuned.run_id, key)} == {0}
        for output in client.get_run(tuned.run_id).outputs.model_outputs:
            model = client.get_logged_model(output.model_id)
            (version,) = json.loads(model.tags["mlflow.modelVersions"])
            assert client.get_model_version(**version).source == model.artifact_location
            assert {point.key: point.value for point in model.metrics}["test_rmse"] == tuned.verdict.score
        assert 'load_best("houses")' in client.get_registered_model("houses").description
        assert "version=1" in client.get_model_version("houses", "1").description


def test_users_text_is_not_markdown():
    assert markdown("log_loss of 5%, (a)") == "log_loss of 5%, (a)"
    assert not {*markdown("![x](http://a) <b> `c` *d* _e_\n")} & {*"[]<>`*_\n"}


def test_the_pages_tell_the_story_within_the_screen(tuned, browser):
    expect = pytest.importorskip("playwright.sync_api").expect
    pruned = next(run for run in runs()[1] if run.data.tags["state"] == "pruned")
    with Store.current().open() as client:
        client.update_run(tuned.run_id, status="RUNNING")  # as a killed process leaves it
        story = client.get_run(tuned.run_id).data.tags[tags.DESCRIPTION]
    with command("ui", "--port", port := free_port()) as process:
        try:
            link, page = process.stdout.readline().strip(), browser.new_page(viewport={"width": 1280, "height": 800})
            base, runs_page = link.partition("#")[0], link.partition("?")[0]
            page.route(lambda url: not url.startswith(base), lambda route: route.abort())

            def assert_in_view(*texts):
                for text in texts:
                    expect(page.get_by_text(text).first).to_be_in_viewport(ratio=0.9, timeout=60_000)

            page.goto(link)
            page.get_by_role("button", name="Close").first.click(timeout=60_000)  # MLflow's assistant opens once
            assert_in_view("tree_depth", "row_sample", "pruned")
            page.goto(f"{runs_page}/{pruned.info.run_id}")
            assert_in_view("as unpromising", "Parent run")
            page.wait_for_function("document.querySelector('img[src*=\"curve.png\"]').naturalWidth > 0")
            page.goto(f"{runs_page}/{tuned.run_id}")
            assert_in_view("Killed", "run the same command again")
            with Store.current().open() as client:
                client.set_tag(tuned.run_id, tags.DESCRIPTION, story)
            page.reload()
            assert_in_view("clearly beats a constant", "load_best", "About this run")
            page.goto(base + page.get_by_text("Open the report").get_attribute("href"))
            page.frame_locator("iframe").get_by_text("Where it is wrong").wait_for()
        finally:
            process.terminate()
    with pytest.raises(OSError):
        socket.create_connection(("127.0.0.1", port))
