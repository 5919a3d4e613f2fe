"""The page of the metric's Space."""

from pathlib import Path

import evaluate
import gradio

from hf_cosdisc import METRIC_PATH, InputError

MAX_CHARACTERS = 2000
metric = evaluate.load(METRIC_PATH, keep_in_memory=True)


def score(prediction: str, reference: str, language: str) -> dict[str, object]:
    if max(len(prediction), len(reference)) > MAX_CHARACTERS:
        return {"error": f"This page takes texts of up to {MAX_CHARACTERS:,} characters."}
    try:
        result = metric.compute(
            predictions=[prediction],
            references=[reference],
            lang=language,
            rescale_with_baseline=True,
        )
    except InputError as error:
        return {"error": str(error)}
    scores = {name: round(result[name][0], 3) for name in ("precision", "recall", "f1")}
    return scores | {"flags": result["flags"][0], "signature": result["signature"]}


page = gradio.Interface(
    score,
    [
        gradio.Textbox("A man is cooking.", label="prediction"),
        gradio.Textbox("Someone makes dinner.", label="reference"),
        gradio.Dropdown(["en", "de", "es", "fr", "ru"], label="language"),
    ],
    gradio.JSON(label="scores, rescaled so that unrelated texts get about 0"),
    title="cosdisc",
    article=Path(METRIC_PATH, "README.md").read_text("utf-8").split("---", 2)[2],
    flagging_mode="never",
)

if __name__ == "__main__":
    page.launch()
