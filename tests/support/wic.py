"""Made-up pairs in the form that SuperGLUE's WiC has on the Hub."""

import io
import json
import re

from datasets import ClassLabel, Dataset

from tests.support import tiny


def superglue_split(count, seed):
    rows = []
    for number, pair in enumerate(tiny.word_pairs(count, seed)):
        row = {"idx": number, "label": pair["label"]}
        for side in "12":
            before, row["word"], after = re.split("</?t>", pair[f"sentence{side}"])
            row[f"sentence{side}"] = before + row["word"] + after
            row[f"start{side}"], row[f"end{side}"] = len(before), len(before + row["word"])
        rows.append(row)
    return Dataset.from_list(rows).cast_column("label", ClassLabel(names=["False", "True"]))


def add_wic(hub, train=120, validation=40):
    """Put them on the local Hub as aps/super_glue, and return the splits."""
    splits = {"train": superglue_split(train, 0), "validation": superglue_split(validation, 1)}
    paths = [{"split": name, "path": f"wic/{name}*"} for name in splits]
    configs = json.dumps([{"config_name": "wic", "data_files": paths}])
    files = {"README.md": f"---\nconfigs: {configs}\n---\n".encode()}
    for name, split in splits.items():
        split.to_parquet(file := io.BytesIO())
        files[f"wic/{name}.parquet"] = file.getvalue()
    hub.add("datasets/aps/super_glue", files)
    return splits
