import rawdet_hf


def test_a_detector_learns_to_find_the_objects_in_its_4_bit_frames(scenes, tmp_path):
    def precision_after(steps):
        run, small = tmp_path / str(steps), {"backbone": "test_resnet", "config": {"neck_channels": 32}}
        options = {"batch_size": 4, "flip": 0, "learning_rate": 0.004, "score": False, "precision": "fp32"}
        rawdet_hf.train("demo", data=scenes.data, limit=4, out=run, steps=steps, **small, **options)
        return rawdet_hf.evaluate(run, data=scenes.data, split="train", limit=4, precision="fp32")["AP50"]

    assert precision_after(1) < 0.1 and precision_after(120) > 0.8
