"""Score generated text as with bertscore, and test whether a new system is better."""

import evaluate

from hf_cosdisc import METRIC_PATH, compare_systems, explain

MODEL = "distilbert/distilbert-base-uncased"  # Small. Leave it out for the best one.
# A reference, an old system's output, and a new one's.
ROWS = [
    ("The train leaves at noon.", "The train is a leaf at noon.", "The train departs at noon."),
    ("She paid the bill in cash.", "She counted the beak.", "She settled the bill with cash."),
    ("Heavy rain closed the road.", "Weighty rain is near.", "The road was shut by heavy rain."),
    ("We need more time.", "We want weather.", "We need some more time."),
    ("The shop opens on Monday.", "The load goes up Monday.", "The store opens on Monday."),
    ("He lost his keys again.", "He lost the wrench.", "He has lost his keys once more."),
    ("Prices fell last year.", "Prizes dropped.", "Prices went down last year."),
]
references, old, new = map(list, zip(*ROWS, strict=True))

metric = evaluate.load(METRIC_PATH, model=MODEL)
result = metric.compute(predictions=new, references=references, rescale_with_baseline=True)
print("F1:", [round(value, 2) for value in result["f1"]], end="\n\n")
print(explain(metric.model, new[0], references[0]), end="\n\n")
comparison = compare_systems({"old": old, "new": new}, references, model=metric.model)
print(comparison)
