from support.detectors import make_batch, small_detector
from transformers import Trainer, TrainingArguments


def test_trainer_evaluates_and_predicts_the_documented_outputs(tmp_path):
    model, batch = small_detector("retinanet", backbone="test_resnet"), make_batch([(64, 64, 2)] * 2)
    arguments = TrainingArguments(tmp_path, use_cpu=True, remove_unused_columns=False, report_to=[])
    trainer = Trainer(model, arguments, data_collator=lambda _: dict(batch))
    assert trainer.evaluate([0, 1])["eval_loss"] > 0
    terms, boxes, scores, classes, sizes = trainer.predict([0, 1]).predictions
    assert terms.keys() == {"class", "box"} and sizes.tolist() == [[64, 64]] * 2
    assert boxes.shape[:2] == scores.shape == classes.shape == (2, 100)
