import pytest

import nextstop


@pytest.mark.ray
def test_the_demo_writes_valid_answers_and_our_models_beat_the_baselines(ray_cluster, tmp_path):
    scores = nextstop.demo(tmp_path).estimates()
    geobleu = {model: measures["geobleu"].value for model, measures in scores.items()}
    assert sorted(geobleu, key=geobleu.get, reverse=True)[:2] == ["routine", "similarity"]
    for model in geobleu:
        assert nextstop.validate(tmp_path / f"{model}.csv.gz", tmp_path / "data.csv.gz") == []
