"""What `stoker inspect` tells of splits, classes, sizes, nulls and files that give no rows."""

import io
import json
import wave
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from stoker.cli import inspect
from tests.cli.test_commands import report, run
from tests.formats.selection.folders import pa, pq, table, write
from tests.formats.tokens import writers


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def inspected(*words, status=0):
    (found,) = report("inspect", *words, status=status)["datasets"]
    return found


def picture(height, width):
    Image.new("RGB", (width, height)).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


def sound(frames, rate, channels=1):
    with wave.open(out := io.BytesIO(), "w") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(bytes(2 * frames * channels))
    return out.getvalue()


def labelled(path, names, labels, **columns):
    features = {"label": {"_type": "ClassLabel", "names": names}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"label": labels, **columns}, metadata=metadata), path)


def counts(found):
    return {
        own["name"]: own["count"] for own in found["fields"]["label"]["class_counts"]["classes"]
    }


def test_a_folder_of_pictures():
    for path in ("train/ant/1", "train/ant/2", "train/\x1bbee/3"):
        write(f"d/{path}.png", picture(4, 6))
    write("d/val/ant/4.png", picture(8, 10))
    write("d/train/ant/notes.txt")
    found = inspected("d", "--split", "all")
    assert {name: own["rows"] for name, own in found["splits"].items()} == {
        "train": 3,
        "validation": 1,
    }
    assert counts(found) == {"\x1bbee": 1, "ant": 3}
    sizes = found["fields"]["file"]["image_sizes"]
    assert sizes["height"] == {"min": 4, "mean": 5, "max": 8}
    assert sizes["commonest"][0] == {"height": 4, "width": 6, "rows": 3}
    (passed,) = found["passed_over_files"]
    assert passed["file"] == "d/train/ant/notes.txt" and "extension" in passed["reason"]

    found = inspected("d", "--split", "val")
    assert [own["rows"] for own in found["splits"].values()] == [None, 1]
    assert counts(found) == {"\x1bbee": 0, "ant": 1}
    text = run("inspect", "d", "--split", "all").output
    assert all(
        words in text for words in ("validation: 1 row", "notes.txt", "4 x 6 (3)", "1 'ant'")
    )
    assert "\x1b" not in text


def test_files_and_columns_that_are_passed_over():
    table("d/part-00000.parquet", 1)
    for name in ("_SUCCESS", "_temporary/0/part-00001.parquet", "README.md"):
        write(f"d/{name}", "x")
    reasons = {own["file"]: own["reason"] for own in inspected("d")["passed_over_files"]}
    assert reasons.keys() == {"d/_SUCCESS", "d/_temporary/0/part-00001.parquet", "d/README.md"}
    assert len(set(reasons.values())) == 3
    np.savez("a.npz", x=np.ones(5), y=np.ones(5), mean=np.ones(2))
    assert "'mean', not of 5 rows" in run("inspect", "a.npz").output


def test_sounds_that_differ_in_rate_and_channels():
    for number, content in enumerate([sound(8000, 8000), sound(4000, 8000), sound(300, 100, 2)]):
        write(f"d/{number}.wav", content)
    sizes = inspected("d")["fields"]["file"]["sound_sizes"]
    assert sizes["seconds"] == {"min": 0.5, "mean": 1.5, "max": 3, "total": 4.5}
    assert [tuple(own.values()) for own in sizes["formats"]] == [(8000, 1, 2), (100, 2, 1)]
    assert "100 Hz, 2 channels: 1" in run("inspect", "d").output


@pytest.mark.filterwarnings("ignore:.*count as length 0")
def test_nulls_are_counted_and_verified():
    columns = {
        "image": [None] * 10 + [picture(2, 3)] * 2,
        "text": ["a", None] * 6,
        "tokens": [[1]] * 11 + [None],
        "nothing": pa.nulls(12),
    }
    labelled("a.parquet", ["no", "yes"], [None, -1, *[1] * 10], **columns)
    found = inspected("a.parquet", "--verify", status=1)
    text = run("inspect", "a.parquet").output
    missing = {name: own["nulls"] + own["unreadable"] for name, own in found["fields"].items()}
    assert missing == {"label": 1, "image": 10, "text": 6, "tokens": 1, "nothing": 12}
    assert counts(found) == {"no": 0, "yes": 10}
    assert found["fields"]["image"]["image_sizes"]["images"] == 2
    assert [row["row"] for row in found["bad_rows"]] == [*range(10), 11]
    assert "6 nulls" in text and "1 value of no class" in text


def test_large_data_is_sampled_but_its_classes_are_counted():
    names = [f"c{n}" for n in range(30)]
    labelled("a.parquet", names, np.arange(6000) % 30, text=[None] * 6000)
    found = inspected("a.parquet")
    assert (found["surveyed_rows"], found["fields"]["text"]["nulls"]) == (1000, 1000)
    assert counts(found) == dict.fromkeys(names, 200)
    assert "(in a sample of 1,000 rows)" in run("inspect", "a.parquet").output
    assert inspected("a.parquet", "--verify")["fields"]["text"]["nulls"] == 6000


def test_files_within_strings_and_arrays_of_bytes():
    with h5py.File("a.h5", "w") as file:
        file["word"] = ["GIF89a is a format", "fLaC"]
        clips = file.create_dataset("image", (2,), h5py.vlen_dtype(np.uint8))
        clips[0], clips[1] = (np.frombuffer(picture(2, 3)[:size], np.uint8) for size in (999, 40))
    assert [row["row"] for row in inspected("a.h5", "--verify", status=1)["bad_rows"]] == [1]


def test_data_without_rows():
    labelled("a.parquet", ["no"], pa.array([], pa.int64()), image=pa.array([], pa.binary()))
    assert counts(inspected("a.parquet")) == {"no": 0}
    assert "0 bad rows" in run("inspect", "a.parquet", "--verify").output


def test_splits_that_fail_together_point_to_split():
    table("d/train.parquet", 1)
    pq.write_table(pa.table({"n": ["one"]}), Path("d/test.parquet"))
    assert "one of the splits 'train', 'test'" in run("inspect", "d", status=1).stderr
    run("pack", "d", "--split", "test", "-o", "test.h5")
    assert inspected("test.h5")["fields"]["n"]["type"] == "str"


def test_tokens_are_counted(tmp_path, monkeypatch):
    docs = writers.documents(0, 500)
    total = sum(map(len, docs))
    writers.megatron(tmp_path / "web", docs)
    assert f"megatron, 500 rows, {total:,} tokens" in run("inspect", "web").output
    np.savez("lines.npz", input_ids=np.ones((3, 8), int), tokens=np.ones(3))
    assert inspected("lines.npz")["tokens"] == 24
    monkeypatch.setattr(inspect, "_MOST_MEASURED", 64)
    assert (
        f"(in a sample of 64 rows), mean {total / 500:.1f}, total {total:,}"
        in run("inspect", "web").output
    )
