from tests.support.toy_benchmarks import make_gqa_entry, open_dataset, score_predictions, write_gqa


def test_gqa_keeps_string_ids_and_has_no_submission_answers(server):
    write_gqa(server.root)
    dataset = open_dataset(dataset="gqa", mirror=server.url)
    assert dataset.get_annotations("testdev").question_ids.tolist() == ["050", "051", "060", "061"]
    assert dataset.get_questions("submission").question_ids.tolist() == ["007", "7"]
    assert not dataset.has_answers("submission")


def test_gqa_metrics_match_precomputed_values():
    cases = {  # question id: (annotation, prediction)
        "01": (make_gqa_entry("1", "red"), "red"),
        "1": (make_gqa_entry("1", "light blue"), "Light blue"),  # answers are not normalized
        "02": (make_gqa_entry("2", "dog", "query", "rel"), "dog"),
        "03": (make_gqa_entry("2", "yes", "verify", "rel"), "no"),
        "04": (make_gqa_entry("3", "left", "choose", "rel"), "left"),  # binary, but not yes/no
        "05": (make_gqa_entry("3", "no", "verify", "obj", balanced=False), "yes"),  # not scored
    }
    annotations = {id_: annotation for id_, (annotation, _) in cases.items()}
    predictions = [{"questionId": id_, "prediction": answer} for id_, (_, answer) in cases.items()]
    predictions.append({"questionId": "99", "prediction": "of another split"})
    metrics = score_predictions(annotations, predictions)
    assert (metrics["questions"], metrics["overall"]) == (5, 60)
    assert metrics["per_answer_type"] == {"binary": 50, "open": 66.67}
    assert metrics["per_question_type"] == {"choose": 100, "query": 66.67, "verify": 0}
    assert metrics["per_semantic_type"] == {"attr": 50, "rel": 66.67}
