from pathlib import Path

from vqaflow.pipeline.cli import main


def test_clean_all_removes_thumbnails():
    directory = Path("work/.content-ids/thumbnails-1")
    directory.mkdir(parents=True)
    (directory / f"{'0' * 16}.npy").touch()
    main(["clean", "--yes"])
    assert directory.exists()
    main(["clean", "--all", "--yes"])
    assert not directory.exists()


def test_clean_all_removes_log_subdirectories():
    first, second = (Path("work/logs", f"mcan-{digit * 16}") for digit in "01")
    for directory in (first, first / "all", first / "folds/0", second / "all"):
        directory.mkdir(parents=True)
        (directory / "events.out.tfevents.1.host").touch()
    (second / "all/notes.txt").touch()
    main(["clean", "--all", "--yes"])
    assert sorted(Path("work/logs").rglob("*")) == [
        second,
        second / "all",
        second / "all/notes.txt",
    ]
