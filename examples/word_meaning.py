"""Find a word's senses, and rank words by how much they changed between two periods."""

from hf_cosdisc import CosDisc, find_senses, rank_change

BEFORE = [
    "A mouse had eaten the bread in the pantry.",
    "The cat caught a mouse behind the barn.",
    "Mice nested in the straw all winter.",
    "She baked bread, and set a trap for the mouse.",
    "An owl swooped on the mouse.",
    "We had bread and cheese for supper.",
    "The price of bread rose again.",
    "He cut the bread into thick slices.",
]
AFTER = [
    "Click the icon with the mouse.",
    "My wireless mouse needs a new battery.",
    "Plug the mouse into the laptop.",
    "Move the mouse over the menu to order bread.",
    "The keyboard and mouse are sold together.",
    "This bread is made from rye flour.",
    "She bought milk and bread on the way home.",
    "Toast the bread on both sides.",
    "Fresh bread goes stale in two days.",
]

model = CosDisc.from_pretrained("FacebookAI/roberta-base", method="tuned")
uses = [(text, "mouse") for text in BEFORE[:5] + AFTER[:5]]
senses = find_senses(model, uses, periods=["before"] * 5 + ["after"] * 5)
print(senses, end="\n\n")
ranking = rank_change(model, BEFORE, AFTER, ["bread", "mouse"])
print(ranking)
