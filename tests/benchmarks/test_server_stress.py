from urllib.parse import urlsplit

from benchmarks import server_stress
from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from tests.support.serving import encode_png
from tests.support.web import run_app
from vqaflow.pipeline.server.app import create_app


def test_run_stress_test_reports_answers_about_another_image(monkeypatch):
    monkeypatch.setattr(server_stress, "WEIGHT_BY_TYPE", {"valid JSON": 1})
    predictor = build_numpy_predictor()
    [case] = server_stress.compute_cases(predictor, [encode_png("red")], [QUESTION])
    mixed_case = case._replace(image=encode_png("blue"))
    with run_app(create_app(predictor)) as client:
        result = server_stress.run_stress_test(urlsplit(client.url).port, [mixed_case], 3)
    assert result.response_counts == {"valid JSON: 200": 3}
    assert len(result.failures) == 3


def test_compute_detection_rate_counts_pairs_with_other_probabilities():
    images = [encode_png(color) for color in ("red", "#fe0000", "blue")]
    cases = server_stress.compute_cases(build_numpy_predictor(), images, [QUESTION])
    assert server_stress.compute_detection_rate(cases) == 4 / 6
