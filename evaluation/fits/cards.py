"""Write the shipped fits' cards into model_cards/: python -m evaluation.fits.cards"""

from evaluation.public_data import short
from evaluation.reporting import ROOT
from hf_cosdisc.fits.card import render_card
from hf_cosdisc.fits.catalog import SHIPPED
from hf_cosdisc.fits.fit import Fit
from hf_cosdisc.fits.format import fits_in, read_fit


def write_card(fit: Fit) -> None:
    name = fit.base_model.name
    card = ROOT / "model_cards" / f"{short(name)}.{fit.name}.md"
    card.write_text(render_card(fit, name), "utf-8")
    print(card.name, flush=True)


if __name__ == "__main__":
    for root in sorted(SHIPPED.iterdir()):
        for folder in fits_in(root).values():
            write_card(read_fit(folder)[0])
