from rankcast_daemon.export.feeder import export


def test_a_step_is_one_line_of_the_chosen_keys_in_sorted_order(folder, drive):
    for step in range(4):
        for key in ("train/z", "val/a", "train/b", "acc[1]"):
            folder.scalars(key, [step], offset=0.25)
    driver = drive("console", {"keys": ["train/*", "acc[1]"], "every": 2})
    driver.finish()
    assert driver.out == [f"step {s}  acc[1]={s}.25  train/b={s}.25  train/z={s}.25" for s in (0, 2)]
    assert driver.err == []


def test_every_kind_is_shown_and_text_cannot_drive_the_terminal(folder, capsys):
    folder.every_kind()
    folder.add("text", "\x1b[2Jkey", 4, text="a\nb\x1b[0m\x9b")
    export(folder.path, "console", {})
    config, step, *graph, hostile = capsys.readouterr().out.splitlines()
    assert config.startswith("config  lr=0.1")
    assert all(f" {key}=media/" in step for key in ("clip", "film", "grid", "seg", "sound"))
    assert step.endswith("train/loss=0.5  w=[7 values in 0..2, 2 not finite]") and "héllo" in step
    assert graph == ["Net", "  (fc): Linear"]
    assert hostile == r'step 4  \x1b[2Jkey="a\nb\u001b[0m\x9b"'
